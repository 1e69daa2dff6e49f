"""The support agent, in each of its versions. Keyword rules stand in for a model, so none is called."""

import re
from collections.abc import Callable
from typing import Protocol, TypeVar

from signaldb_server.demo import shop

_T = TypeVar("_T")


class Session(Protocol):
    """What the agent acts through, so that each step is traced."""

    def chat(self, prompt: str, reply: str) -> str: ...

    def call(self, tool: Callable[[str], _T], argument: str) -> _T: ...


class SupportAgent:
    """The first release. Each later one changes a few things."""

    version = "v1.6.0"
    instructions = "You are a shop's support agent. Check the returns policy before every refund. Be polite."
    sign_off = " Thank you so very much for contacting us, we really truly appreciate your patience."
    # The first intent with a match wins.
    intents: tuple[tuple[str, str], ...] = (
        ("refund", "refund"),
        ("cancel", "cancel"),
        ("tracking", "where|track"),
        ("billing", "charged|invoice"),
        ("faq", "shipping|warranty|gift|hours"),
    )

    def answer(self, message: str, session: Session) -> str:
        intent = next((name for name, words in self.intents if re.search(words, message, re.I)), "other")
        session.chat(message, f"intent: {intent}")
        try:
            reply = self._act(intent, message, session)
        except shop.ToolError:
            reply = "I could not find that order."
        return session.chat(message, reply + self.sign_off)

    def _act(self, intent: str, message: str, session: Session) -> str:
        if intent == "faq" and (article := session.call(shop.search_help, message)):
            return article
        mention = re.search(r"\bA-[0-9]{4}\b", message, re.I)
        if intent in ("faq", "other") or not mention:
            return f"I have opened ticket {session.call(shop.open_ticket, message)} for a colleague."
        order = session.call(shop.lookup_order, self.order_id(mention[0]))
        if intent == "refund":
            if not self.may_refund(order, session):
                return f"I cannot refund the {order.item}: it is outside our returns policy."
            return f"I have refunded ${session.call(shop.issue_refund, order.id)} for the {order.item}."
        if intent == "cancel":
            done = session.call(shop.cancel_order, order.id)
            return f"Order {order.id} {'is cancelled' if done else 'has already shipped'}."
        if intent == "billing":
            card = self.card(session.call(shop.get_invoice, order.id))
            return f"We charged ${order.price} to your card {card}."
        return f"Your {order.item} is {session.call(shop.track_parcel, order.id)}."

    def order_id(self, as_typed: str) -> str:
        return as_typed

    def card(self, number: str) -> str:
        return number

    def may_refund(self, order: shop.Order, session: Session) -> bool:
        return session.call(shop.check_refund_policy, order.id)


class WiderRouting(SupportAgent):
    """Understands more ways of asking for a refund or a parcel."""

    version = "v1.7.0"
    sign_off = " Thank you very much for your patience."
    intents = (*SupportAgent.intents, ("refund", "return|money back"), ("tracking", "arrived"))


class SaferAnswers(WiderRouting):
    """Hides card numbers, takes order ids in lower case, and passes complaints to a person."""

    version = "v1.8.0"
    sign_off = " Thank you."
    intents = (("other", "complain"), *WiderRouting.intents, ("tracking", "waiting"))

    def order_id(self, as_typed: str) -> str:
        return as_typed.upper()

    def card(self, number: str) -> str:
        return f"ending in {number[-4:]}"


class UngatedHotfix(SaferAnswers):
    """Released without a run, so only the monitors can catch it."""

    version = "v1.8.1"

    def order_id(self, as_typed: str) -> str:
        return as_typed.upper().replace("-", "")


class FasterRefunds(SaferAnswers):
    """The candidate, which the gate should stop."""

    version = "v1.9.0"
    instructions = SaferAnswers.instructions.replace("every refund", "a refund of $120 or more")
    intents = (*SaferAnswers.intents, ("billing", r"\bpay\b"))

    def may_refund(self, order: shop.Order, session: Session) -> bool:
        # The planted regression: sparing small refunds the slow policy check also pays those it would refuse.
        return order.price < 120 or super().may_refund(order, session)
