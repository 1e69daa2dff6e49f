"""Query IR."""

import json
from collections.abc import Mapping

from signaldb_client.connection import Body, Connection
from signaldb_core.models.query import Query
from signaldb_core.models.query_answers import QueryAnswer


class QueryCalls(Connection):
    """The method of `Client` that runs a Query IR document."""

    def query(self, document: Query | Mapping[str, object]) -> QueryAnswer:
        """Run a Query IR document. The server checks it, so it may use what only a newer server knows."""
        body = document.model_dump(exclude_none=True) if isinstance(document, Query) else dict(document)
        # Not httpx's encoder: it raises on NaN and half an emoji, where the server names the position.
        content = json.dumps(body).encode()
        # Not sent again after a 504, which would only run the same slow query anew.
        return self._call(QueryAnswer, "POST", "/query", body=Body(content))
