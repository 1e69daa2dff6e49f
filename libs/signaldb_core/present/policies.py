"""Which policy decided, in the words that every surface uses."""

from signaldb_core.models.gate import PolicySource


def policy_name(source: PolicySource) -> str:
    """It fits after "under"."""
    name = {
        "default": "the default policy",
        "stored": f"the stored policy of {source.agent} (revision {source.revision})",
        "request": "a policy that the caller gave",
    }[source.kind]
    return name + ", made strict" * source.strict
