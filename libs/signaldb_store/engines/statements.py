"""Compiles the queries that go around SQLAlchemy's own execution, and so around its cache."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.compiler import ExpandedState, SQLCompiler
from sqlalchemy.util import LRUCache

# A kept statement holds on to the values that it was first compiled with.
_MAX_KEPT_CHARACTERS = 20_000
_kept: LRUCache[object, SQLCompiler] = LRUCache(200)


def compiled(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> ExpandedState:
    """A query's SQL and values. Queries that differ only in their values are compiled once."""
    if (shape := query._generate_cache_key()) is None:
        return query.compile(connection).construct_expanded_state()
    key = connection.dialect.name, shape.key
    if (statement := _kept.get(key)) is None:
        statement = query.compile(connection, cache_key=shape)
        if len(statement.string) + len(str(statement.params)) <= _MAX_KEPT_CHARACTERS:
            _kept[key] = statement
    values = statement.construct_params(shape.params, shape.bindparams, escape_names=False)
    return statement.construct_expanded_state(values)
