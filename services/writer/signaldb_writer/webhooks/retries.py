"""What becomes of a delivery after an attempt."""

import random
import re

from signaldb_core.times import DAY, HOUR, MINUTE, SECOND
from signaldb_store.webhooks.outbox import AttemptResult, ClaimedMessage
from signaldb_writer.webhooks.exchange import NoAnswer, ReceiverAnswer

GIVE_UP_NS = 5 * DAY
# These may be about one message, which must not keep the later ones waiting for days.
_REJECTIONS, _GIVE_UP_REJECTED_NS = (400, 413, 422), HOUR
_FIRST_WAIT_NS, _MAX_WAIT_NS, _MAX_ASKED_WAIT_NS = 2 * SECOND, 10 * MINUTE, HOUR
_REJECTED_ATTEMPTS = 3


def result_of(message: ClaimedMessage, answer: ReceiverAnswer | NoAnswer, now_ns: int) -> AttemptResult:
    if isinstance(answer, NoAnswer):
        status, error, asked = None, str(answer), 0
    elif 200 <= answer.status < 300:
        return AttemptResult(state="delivered", status=answer.status)
    else:
        status, error, asked = answer.status, _described(message, answer), answer.retry_after_seconds or 0
    age_ns = now_ns - message.queued_ns
    is_rejected = status in _REJECTIONS and message.attempts >= _REJECTED_ATTEMPTS
    is_gone = status == 410 and not message.line.is_test
    if message.line.is_test or is_gone or age_ns >= (_GIVE_UP_REJECTED_NS if is_rejected else GIVE_UP_NS):
        return AttemptResult(state="failed", status=status, error=error, is_gone=is_gone)
    backoff = min(_FIRST_WAIT_NS << min(message.attempts - 1, 20), _MAX_WAIT_NS) * random.uniform(0.8, 1)
    wait_ns = max(int(backoff), min(asked * SECOND, _MAX_ASKED_WAIT_NS))
    return AttemptResult(state="pending", status=status, error=error, wait_ns=wait_ns)


def _described(message: ClaimedMessage, answer: ReceiverAnswer) -> str:
    """Of a body, only a code like Slack's `channel_not_found`: others may quote the URL."""
    told = f"it answered {answer.status}"
    if 300 <= answer.status < 400:
        return f"{told}, and redirects are not followed: give the final URL"
    code = answer.body.decode(errors="replace").strip()
    is_code = message.format == "slack" and re.fullmatch("[a-z_]{1,60}", code) and code not in message.url
    return f"{told} {code}" if is_code else told
