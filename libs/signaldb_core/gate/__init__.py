"""The release gate, as a pure function of two runs and a policy."""
