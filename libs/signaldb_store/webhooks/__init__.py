"""Webhooks: where alerts are sent, and the outbox of what has yet to arrive there."""
