"""Trying a judge without the agent: on stored answers, and on answers whose verdict is known."""
