"""What a harness's files and its spans have in common."""

# promptfoo scores a crashed assertion as 0, and often only the start of the reason says so.
PROMPTFOO_CRASH_REASONS = (
    "Custom function threw error",
    "Python code execution failed",
    "Ruby code execution failed",
    "Webhook error",
    "API call error",
    "API error",
    "Could not extract JSON from",
)
