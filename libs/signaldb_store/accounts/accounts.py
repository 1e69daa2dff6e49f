"""One handle on tenants, keys and members."""

from signaldb_store.accounts.keys import Keys
from signaldb_store.accounts.members import Members


class Accounts(Keys, Members):
    """Reads and changes tenants, datasets, keys and members. `by` names the actor for the audit log."""
