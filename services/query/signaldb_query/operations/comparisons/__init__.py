"""One run's cases and traces, and two runs compared or gated."""
