"""Production traces: listing the scored ones, and scoring them afterwards."""
