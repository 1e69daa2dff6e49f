"""A dataset's webhooks. They send its alerts out of the server, so only an admin handles them."""

import time
from functools import partial

from signaldb_core.errors import Conflict
from signaldb_core.models.webhooks import Delivery, WebhookList
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.lanes import standing_aside

# A writer looks for it each second, and then has ten for the exchange.
_TEST_WAIT_SECONDS = 15.0


class WebhookManager:
    """What may be done with webhooks. Making one refuses whoever may not."""

    def __init__(self, context: Context) -> None:
        context.require(Permission.MANAGE)
        self._context, stored, dataset_key = context, context.store.webhooks, context.dataset_key
        self.get = partial(stored.get, dataset_key)
        self.deliveries = partial(stored.deliveries, dataset_key)
        self.create = partial(stored.create, dataset_key, by=context.actor)
        self.change = partial(stored.change, dataset_key, by=context.actor)
        self.rotate_secret = partial(stored.rotate_secret, dataset_key, by=context.actor)
        self.delete = partial(stored.delete, dataset_key, by=context.actor)
        self.retry = partial(stored.retry, dataset_key, by=context.actor)

    def listed(self) -> WebhookList:
        context = self._context
        found = context.store.webhooks.listed(context.dataset_key)
        return WebhookList(webhooks=found, sending=context.service.sends_webhooks)

    def send_test(self, name: str) -> Delivery:
        """A writer sends it, as it does alerts. It is still `pending` only if none did so in time."""
        context, stored = self._context, self._context.store.webhooks
        if not context.service.sends_webhooks:
            raise Conflict("this server sends no webhooks: its operator has set webhooks.enabled to false")
        delivery_id = stored.add_test(context.dataset_key, name, by=context.actor)
        deadline = time.monotonic() + _TEST_WAIT_SECONDS
        with standing_aside():
            while True:
                time.sleep(0.2)
                found = stored.delivery(context.dataset_key, name, delivery_id)
                if found.state != "pending" or time.monotonic() >= deadline:
                    return found
