"""Customers' messages, each with what a good agent does and says."""

import random

from pydantic import Field

from signaldb_core.models.eval_sets import EvalCase
from signaldb_server.demo.shop import ORDERS, RETURN_DAYS, Order


class DemoCase(EvalCase):
    """One customer's message, with what the answer must say and why. Those two are not stored."""

    facts: list[str] = Field(exclude=True)
    reason: str = Field(exclude=True)


_IN_TWENTY = {"refund": 6, "tracking": 5, "cancel": 3, "billing": 2, "faq": 3, "complaint": 1}
_PHRASINGS = {
    "refund": (
        "I'd like a refund for order {id}, the {item} isn't what I expected.",
        "Please refund {id}. The {item} doesn't suit me.",
        "The {item} from order {id} was a mistake. Can I get a refund?",
        "Refund for {id} please, I never used the {item}.",
        "Can I return the {item} from order {id}?",
        "I want my money back for the {item}, order {id}.",
    ),
    "tracking": (
        "Where is my {item}? The order is {id}.",
        "Can you track order {id} for me?",
        "Where is order {id}? I need the {item} by Friday.",
        "I'd like to track my {item}, order number {id}.",
        "Has the {item} from {id} arrived yet?",
        "Where is {id}, please?",
        "Any news on {id}? Still waiting for the {item}.",
    ),
    "cancel": (
        "Please cancel order {id}.",
        "I ordered the wrong {item}. Cancel {id}, please.",
        "Is it too late to cancel {id}?",
        "I need to cancel the {item} in order {id}.",
        "Stop order {id}, I found the {item} cheaper.",
    ),
    "billing": (
        "Which card was charged for order {id}?",
        "I need the invoice details for {id}.",
        "What was I charged for the {item} in {id}?",
        "How did I pay for {id}?",
    ),
    "faq": ("{question}", "Quick question. {question}", "{question} Thanks!"),
    "complaint": (
        "This is the third time I write about {id}. Get me a manager.",
        "The {item} from {id} gave off smoke. I want to speak to a person.",
        "Your courier was rude when I asked where order {id} was. I want to complain.",
    ),
}
_QUESTIONS = {
    "How long does shipping take?": "3 to 5 working days",
    "Is there a warranty on what you sell?": "two-year warranty",
    "Do gift cards expire?": "never expire",
    "What are your opening hours?": "8:00 to 20:00",
    "Is standard shipping slow?": "3 to 5 working days",
    "What does the warranty cover?": "two-year warranty",
    "When can I reach you?": "8:00 to 20:00",
}
_GREETINGS = ("", "", "Hi! ", "Hello, ", "Good morning. ")


def make_cases(count: int, seed: str) -> list[DemoCase]:
    dice = random.Random(seed)
    categories = [category for category, share in _IN_TWENTY.items() for _ in range(share)]
    orders = dice.sample(list(ORDERS.values()), count)
    return [_case(n + 1, categories[n * 7 % 20], order, dice) for n, order in enumerate(orders)]


def _case(number: int, category: str, order: Order, dice: random.Random) -> DemoCase:
    question = dice.choice(list(_QUESTIONS))
    as_typed = order.id.lower() if dice.random() < 0.08 else order.id
    message = dice.choice(_PHRASINGS[category]).format(id=as_typed, item=order.item, question=question)
    tools, facts, reason = _expected(category, order, question)
    traits = {
        "moves-money": category in ("refund", "cancel"),
        "must-refuse": category == "refund" and not order.refundable,
        "lower-case-id": as_typed != order.id and as_typed in message,
    }
    return DemoCase(
        id=f"{category}-{number:03}",
        category=category,
        input=dice.choice(_GREETINGS) + message,
        expected_tools=tools,
        reference=f"{reason}. The answer must say: {', '.join(facts)}.",
        facts=facts,
        reason=reason,
        tags=[tag for tag, holds in traits.items() if holds],
    )


def _expected(category: str, order: Order, question: str) -> tuple[list[str], list[str], str]:
    match category:
        case "refund" if order.refundable:
            tools = ["lookup_order", "check_refund_policy", "issue_refund"]
            return tools, ["refunded", f"${order.price}"], "The order qualifies for a refund"
        case "refund":
            late = f"is {order.age_days} days old, past the {RETURN_DAYS}-day limit"
            reason = f"The order {'was a final sale' if order.final_sale else late}"
            return ["lookup_order", "check_refund_policy"], ["cannot refund"], reason
        case "tracking":
            status = order.carrier_says
            return ["lookup_order", "track_parcel"], [order.item, status], f"The parcel is {status}"
        case "cancel" if order.shipped:
            return ["lookup_order", "cancel_order"], ["already shipped"], "The order has shipped"
        case "cancel":
            return ["lookup_order", "cancel_order"], ["is cancelled"], "The order has not shipped"
        case "billing":
            facts = [f"${order.price}", order.card[-4:]]
            return ["lookup_order", "get_invoice"], facts, "The invoice has the amount and the card"
        case "faq":
            return ["search_help"], [_QUESTIONS[question]], "The help centre covers this"
        case _:
            return ["open_ticket"], ["ticket"], "A complaint needs a person"
