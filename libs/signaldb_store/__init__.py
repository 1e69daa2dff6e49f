"""Tables, the two engines, tenants and keys, and every SQL statement."""

from signaldb_store.accounts.authenticator import Authenticator
from signaldb_store.engines.database import Unstorable
from signaldb_store.engines.tenant_locks import TenantsBusy, without_waiting
from signaldb_store.store import Store
from signaldb_store.write.positions import PositionMoved, WalPosition

__all__ = [
    "Authenticator",
    "PositionMoved",
    "Store",
    "TenantsBusy",
    "Unstorable",
    "WalPosition",
    "without_waiting",
]
