"""A flag that takes one value must not be given two: the parser would silently keep the last."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption

from signaldb_core.errors import BadData


def refuse_repeated_flags(command: Any, args: Sequence[str]) -> None:
    """Call it before the command line runs. A flag counts at every level, as `--url` may stand at any."""
    given: dict[str, set[str]] = {}
    # Any other mistake is for the real parser to report.
    with suppress(typer.TyperException):
        while command is not None and args:
            ctx = command.context_class(command, **command.context_settings)
            collector = copy(command)
            collector.params = list(map(copy, command.params))
            singles = [param for param in collector.params if _takes_one_value(param)]
            for param in singles:
                param.multiple = True
            values, rest, _ = collector.make_parser(ctx).parse_args(list(args))
            for param in singles:
                flag = max(param.opts, key=len)
                given.setdefault(flag, set()).update(values.get(param.name, ()))
                if len(given[flag]) > 1:
                    # Without the values, which may be keys.
                    raise BadData(f"{flag} takes one value, but was given different ones: keep one")
            has_more = isinstance(command, TyperGroup) and rest
            command, args = command.get_command(ctx, rest[0]) if has_more else None, rest[1:]


def _takes_one_value(param: object) -> bool:
    return isinstance(param, TyperOption) and not (param.multiple or param.is_flag or param.count)
