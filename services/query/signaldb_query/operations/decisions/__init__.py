"""One decision for a team: the policy that each agent is gated under, and the record of what was decided."""
