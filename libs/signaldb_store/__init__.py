"""Tables, the two engines, tenants and keys, and every SQL statement."""

from signaldb_store.authenticator import Authenticator
from signaldb_store.commits import WalPosition
from signaldb_store.database import Unstorable
from signaldb_store.store import Store

__all__ = ["Authenticator", "Store", "Unstorable", "WalPosition"]
