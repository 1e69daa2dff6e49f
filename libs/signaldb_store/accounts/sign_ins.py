"""Browsers that are signed in to the pages. Any process can check one, as the store holds them all."""

import secrets
import time
from collections.abc import Callable

import sqlalchemy as sa

from signaldb_core.times import DAY, HOUR, MINUTE
from signaldb_store import audit
from signaldb_store.accounts.grants import hash_key, read_grants
from signaldb_store.engines.database import Database
from signaldb_store.tables import members, sign_ins

IDLE_NS = 12 * HOUR
LONGEST_NS = 30 * DAY
MAX_TENANTS = 20
# Noting every visit would make each read a write.
_NOTE_AFTER_NS = 10 * MINUTE


def new_token() -> str:
    return secrets.token_urlsafe(32)


def session_of(token: str) -> str:
    """The part of a token that stays the same while tenants are added. It signs nobody in."""
    return token.partition("~")[0]


class SignIns:
    """A token stands for at most one credential of each tenant. Only its hash is stored.

    A credential is a key's hash, or a `member_credential`.
    """

    def __init__(self, database: Database, clock: Callable[[], int] = time.time_ns) -> None:
        self._database, self._clock = database, clock

    def start(self, credential: str, earlier_token: str = "", how: str = "with a key") -> str:
        """A new token. It takes over the other tenants of `earlier_token`, which ends. `how` is audited."""
        return self._add(credential, earlier_token, how)

    def make_link(self, key_hash: str) -> str:
        """A token that is safe in a URL, as it does nothing but `use_link`, once."""
        return self._add(key_hash, "", None)

    def use_link(self, token: str) -> str | None:
        """The hash of the link's key, unless it was used or has expired."""
        with self._database.write() as connection:
            used = sign_ins.delete().where(self._live(token, is_link=True)).returning(sign_ins.c.key_hash)
            key_hash: str | None = connection.scalar(used)
        return key_hash

    def credentials(self, token: str) -> list[str]:
        """The newest sign-in first. Asking counts as a visit."""
        now_ns, live = self._clock(), self._live(token, is_link=False)
        rows = self._database.rows(sign_ins.select().where(live).order_by(sign_ins.c.created_ns.desc()))
        if any(now_ns - row.seen_ns > _NOTE_AFTER_NS for row in rows):
            with self._database.write() as connection:
                connection.execute(sign_ins.update().where(live).values(seen_ns=now_ns))
        return [row.key_hash for row in rows]

    def end(self, token: str) -> None:
        with self._database.write() as connection:
            connection.execute(sign_ins.delete().where(sign_ins.c.token_hash == hash_key(token)))

    def _add(self, credential: str, earlier_token: str, how: str | None) -> str:
        """Without `how`, the token is a link."""
        now_ns, is_link = self._clock(), how is None
        with self._database.read() as connection:
            grant = read_grants(connection, [credential]).get(credential)
        # Under the tenant's lock, which a member's removal holds alone.
        with self._database.write([grant.internal_tenant_id] if grant else []) as connection:
            connection.execute(sign_ins.delete().where(self._expired()))
            ended = sign_ins.delete().where(self._live(earlier_token, is_link=False)).returning(sign_ins)
            rows = {row.tenant: dict(row._mapping) for row in connection.execute(ended).all()}
            token = f"{session_of(earlier_token) if rows else new_token()}~{new_token()}"
            if grant := read_grants(connection, [credential]).get(credential):
                tenant = grant.internal_tenant_id
                rows[tenant] = {"tenant": tenant, "key_hash": credential, "created_ns": now_ns}
                if not is_link:
                    audit.record(connection, tenant, grant.actor, "sign_in", grant.tenant.id, how)
                if grant.member:
                    own = members.update().where(members.c.id == grant.member.id)
                    connection.execute(own.values(signed_in_ns=now_ns))
            for row in sorted(rows.values(), key=lambda row: row["created_ns"])[-MAX_TENANTS:]:
                renewed = {"token_hash": hash_key(token), "is_link": is_link, "seen_ns": now_ns}
                connection.execute(sign_ins.insert().values(row | renewed))
        return token

    def _live(self, token: str, *, is_link: bool) -> sa.ColumnElement[bool]:
        return (sign_ins.c.token_hash == hash_key(token)) & (sign_ins.c.is_link == is_link) & ~self._expired()

    def _expired(self) -> sa.ColumnElement[bool]:
        now_ns = self._clock()
        return (sign_ins.c.seen_ns < now_ns - IDLE_NS) | (sign_ins.c.created_ns < now_ns - LONGEST_NS)
