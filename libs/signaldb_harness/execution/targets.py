"""Users' code by name: `module:attr` or `path/to/file.py:attr`."""

import functools
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_harness.execution.params import WithParams, bound
from signaldb_harness.privacy import Privacy
from signaldb_harness.values import describe


class Elsewhere(str):
    """The name of a task that only a child process may import, as its modules may share names with ours."""


def load(target: str) -> Any:
    module_name, _, attribute = target.rpartition(":")
    if not module_name or not attribute:
        raise BadData(f"{target!r} must be like module:name or path/to/file.py:name")
    try:
        module = _from_file(Path(module_name)) if module_name.endswith(".py") else _by_name(module_name)
    except (Exception, SystemExit) as error:
        raise BadData(f"cannot import {module_name}: {_with_place(error)}") from None
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise BadData(f"{module_name} has no {attribute!r}") from None


def load_task(task: Any) -> Callable[[Case], Any]:
    """From a function, its name, or `WithParams`."""
    task, params = (task.task, task.params) if isinstance(task, WithParams) else (task, {})
    task = load(task) if isinstance(task, str) else task
    if params:
        return bound(task, params)
    try:
        signature = inspect.signature(task)
        (signature.bind_partial if params is None else signature.bind)(None)
    except TypeError:
        raise BadData(
            "the task must be a function that takes one argument, the case, and any other as a --param"
        ) from None
    except ValueError:  # Written in C, with no signature to check.
        pass
    return task  # type: ignore[no-any-return]


def load_evaluators(target: str) -> Any:
    """One evaluator, a list of them, or a function without arguments that makes either."""
    found = load(target)
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError):
        return found
    try:
        return found()
    except (Exception, SystemExit) as error:
        raise BadData(f"cannot make the evaluators of {target}: {_with_place(error)}") from None


def _by_name(name: str) -> ModuleType:
    _search_in(Path.cwd())
    return importlib.import_module(name)


def _from_file(path: Path) -> ModuleType:
    """Once, under the name that its neighbours import it by, unless another module has that."""
    path = path.resolve(strict=True)
    _search_in(Path.cwd())
    _search_in(path.parent)
    for name in (path.stem, f"signaldb_target_{sha256(bytes(path)).hexdigest()[:8]}"):
        if name not in sys.modules and "." not in name:
            break
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _with_place(error: BaseException) -> str:
    """The cause, and the last line of users' own code that led to it."""
    ours = ("<", str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent))
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
    frames = [frame for frame in frames if not frame.filename.startswith((sys.prefix, sys.base_prefix))]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return Privacy().text(describe(error)) + place
