"""Sends the outbox: `sender` decides when, `messages` what, `addresses` where to, and `exchange` how."""
