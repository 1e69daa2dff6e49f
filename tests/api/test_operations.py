"""Routes, tools and pages reach the store only through operations, and each operation guards itself."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import anyio
import pytest

import signaldb_query
import signaldb_web
from signaldb_core.access import SCOPES, SERVER, DatasetKey, Principal
from signaldb_core.errors import Forbidden
from signaldb_query.operations.context import Context

QUERY, WEB = Path(signaldb_query.__file__).parent, Path(signaldb_web.__file__).parent
MODULES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts): path
    for package, pattern in ((QUERY, "http/*.py"), (QUERY, "mcp/*.py"), (WEB, "**/*.py"))
    for path in package.glob(pattern)
}
# An import contract cannot see these, as they are reached through a `Context`.
BYPASS = re.compile(
    r"\.(store|writer|authenticator|(?<!key\.)scopes)\b|principal\.(can|require)\b|[\"']({})[\"']".format(
        "|".join(SCOPES)
    )
)


def operations_in_use():
    for name, path in MODULES.items():
        known = vars(import_module(name))
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Name(id=name):
                    found = known.get(name)
                case ast.Attribute(value=ast.Name(id=name), attr=attribute):
                    found = getattr(known.get(name), attribute, None)
                case _:
                    continue
            if inspect.isfunction(found) and found.__module__.startswith("signaldb_query.operations."):
                yield found


def test_no_route_tool_or_page_names_a_scope_or_touches_the_store():
    paths = [*MODULES.values(), *WEB.rglob("*.html")]
    assert [(path.name, found[0]) for path in paths for found in BYPASS.finditer(path.read_text())] == []


def test_every_operation_refuses_a_principal_without_scopes_before_it_uses_the_store():
    nobody = Principal(
        actor=SERVER, dataset_key=DatasetKey(1, 1), tenant_id="t", dataset_id="d", scopes=frozenset()
    )
    service, refused = MagicMock(), set()
    for operation in set(operations_in_use()):
        parameters = inspect.signature(operation).parameters
        # Anyone may ask who they are, and `sides` and `found` come only from an operation that has checked.
        if (
            "context" not in parameters
            or {"sides", "found"} & parameters.keys()
            or operation.__name__ == "whoami"
        ):
            continue
        given = {name: MagicMock() for name in parameters} | {"context": Context(service, nobody)}
        with pytest.raises(Forbidden, match="needs the scope"):
            if inspect.iscoroutinefunction(operation):
                anyio.run(operation, *given.values())
            else:
                operation(**given)
        assert service.mock_calls == [], operation
        refused.add(operation.__name__)
    assert {"upload_results", "list_runs", "append_from_traces", "load"} <= refused
