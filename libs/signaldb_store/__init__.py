"""Tables, the two engines, tenants and keys, and every SQL statement."""

from signaldb_store.accounts.authenticator import Authenticator
from signaldb_store.engines.database import Unstorable
from signaldb_store.store import Store
from signaldb_store.write.commits import WalPosition

__all__ = ["Authenticator", "Store", "Unstorable", "WalPosition"]
