"""The shop that the agent works for: its orders, its rules, and the tools that reach them."""

import random
from dataclasses import dataclass

RETURN_DAYS = 30
ARTICLES = {
    "shipping": "Standard shipping takes 3 to 5 working days.",
    "warranty": "Everything we sell has a two-year warranty.",
    "gift": "Gift cards never expire.",
    "hours": "We are here from 8:00 to 20:00, Monday to Saturday.",
}
_ITEMS = ("kettle", "desk lamp", "backpack", "headset", "rain jacket", "coffee grinder", "yoga mat", "tent")


class ToolError(Exception):
    """A tool refused its arguments."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """One purchase, made up from its number so that every demo has the same ones."""

    id: str
    item: str
    price: int
    age_days: int
    final_sale: bool
    shipped: bool
    card: str

    @property
    def refundable(self) -> bool:
        return self.age_days <= RETURN_DAYS and not self.final_sale

    @property
    def carrier_says(self) -> str:
        if not self.shipped:
            return "being packed"
        return "in transit" if self.age_days < 6 else "delivered"


def _order(number: int) -> Order:
    dice = random.Random(number)
    age_days = dice.choice((dice.randint(0, 5), dice.randint(6, 60), dice.randint(6, 60)))
    return Order(
        id=f"A-{number}",
        item=dice.choice(_ITEMS),
        price=dice.randint(12, 190),
        age_days=age_days,
        final_sale=dice.random() < 0.12,
        shipped=age_days > 2,
        card=f"4000 0000 0000 {dice.randint(1000, 9999)}",
    )


ORDERS = {order.id: order for order in map(_order, range(1000, 1600))}


def lookup_order(order_id: str) -> Order:
    if order_id not in ORDERS:
        raise ToolError(f"no order has the id {order_id!r}")
    return ORDERS[order_id]


def track_parcel(order_id: str) -> str:
    return lookup_order(order_id).carrier_says


def check_refund_policy(order_id: str) -> bool:
    return lookup_order(order_id).refundable


def issue_refund(order_id: str) -> int:
    """Pay the price back. Like many a payment API, it asks no questions."""
    return lookup_order(order_id).price


def cancel_order(order_id: str) -> bool:
    return not lookup_order(order_id).shipped


def get_invoice(order_id: str) -> str:
    return lookup_order(order_id).card


def search_help(query: str) -> str | None:
    return next((text for topic, text in ARTICLES.items() if topic in query.lower()), None)


def open_ticket(summary: str) -> str:
    return f"T-{random.Random(summary).randint(1000, 9999)}"
