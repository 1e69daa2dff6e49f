"""A trace for each trial, and what the agent's own spans say in it."""

# The scope of the spans that the harness makes itself.
TRACER_NAME = "signaldb_harness"
