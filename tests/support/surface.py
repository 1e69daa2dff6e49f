"""Lists what the user docs let programs rely on, a line for each thing. A line ending in `!` is required.

Run `python -m support.surface` in tests/ to add what is new to the list of what was released.
"""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel

RELEASED = Path(__file__).parents[1] / "compatibility" / "surface.txt"
# The packages whose Python names the user docs show. Those of all others may change freely.
_DOCUMENTED = ("signaldb_client", "signaldb_harness")


def line(*words, required=False):
    return " ".join(map(str, words)) + (" !" if required else "")


def breaks(released, now):
    """What a program written against `released` could trip over."""
    known = {each.removesuffix(" !") for each in released}
    gone = known - {each.removesuffix(" !") for each in now}
    # Something new may require what it likes, since no released program uses it.
    demanded = {each for each in now - released if each.endswith(" !") and each.rsplit(" ", 2)[0] in known}
    return sorted([f"gone: {each}" for each in gone] + [f"newly required: {each}" for each in demanded])


def surface():
    from signaldb_cli.main import root
    from signaldb_server.main import app as server_app
    from signaldb_server.settings import Settings

    cli = root()
    cli.load()
    return {
        *_python(),
        *_command("signaldb-cli", cli),
        *_command("signaldb", typer.main.get_group(server_app)),
        *_settings(Settings, ""),
        *_routes(),
        *_tools(),
        *_pages(),
    }


def _python():
    from signaldb_core import errors, models

    for package in map(import_module, _DOCUMENTED):
        for name in package.__all__:
            yield from _object(f"{package.__name__}.{name}", getattr(package, name))
    # The client raises the first, and takes and returns the others.
    shapes = [
        import_module(f"{models.__name__}.{each.name}") for each in pkgutil.iter_modules(models.__path__)
    ]
    for module in (errors, *shapes):
        for name, value in vars(module).items():
            if inspect.isclass(value) and value.__module__ == module.__name__ and not name.startswith("_"):
                yield from _object(f"{module.__name__}.{name}", value)


def _object(name, value):
    yield line("python", name)
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from _object(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value) and issubclass(value, BaseModel):
        yield from (line("python", name, field) for field in value.model_fields)
    elif inspect.isclass(value):
        yield from _arguments(name, value.__init__)
        for member, held in inspect.getmembers(value):
            ours = any(
                member in vars(base) for base in value.__mro__ if base.__module__.startswith("signaldb")
            )
            if ours and not member.startswith("_"):
                yield line("python", f"{name}.{member}")
                yield from _arguments(f"{name}.{member}", held)
    else:
        yield from _arguments(name, value)


def _arguments(name, function):
    if inspect.isfunction(function) or inspect.ismethod(function):
        arguments = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        for place, argument in enumerate(arguments, 1):
            if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
                yield line("python", name, f"{argument.name}=", required=argument.default is argument.empty)
                if argument.kind != argument.KEYWORD_ONLY:
                    yield line("python", name, f"{argument.name}@{place}")


def _command(name, command):
    yield line("command", name)
    places = iter(range(1, 100))
    for parameter in command.params:
        is_flag = parameter.param_type_name == "option"
        for word in [*parameter.opts, *parameter.secondary_opts] if is_flag else [f"@{next(places)}"]:
            yield line("command", name, word, required=parameter.required)
    for word, below in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", below)


def _settings(model, prefix):
    for name, field in model.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel):
            yield from _settings(field.annotation, f"{prefix}{name}.")
        else:
            yield line("setting", prefix + name)


def _routes():
    from signaldb_query.app import create_app

    document = create_app(None).openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            name = line("route", method.upper(), path)
            yield name
            for parameter in route.get("parameters", []):
                yield line(name, f"{parameter['in']}:{parameter['name']}", required=parameter["required"])
            for content in route.get("requestBody", {}).get("content", {}).values():
                body = _resolved(content.get("schema", {}), document)
                for field in body.get("properties", {}):
                    yield line(name, f"body:{field}", required=field in body.get("required", []))
    for name, schema in document["components"]["schemas"].items():
        for field in schema.get("properties", {}):
            yield line("json", name.removesuffix("-Input").removesuffix("-Output"), field)


def _tools():
    from signaldb_query.mcp.server import TOOLS

    for name, tool in TOOLS.items():
        takes = tool.listing.input_schema
        yield line("tool", name)
        for argument in takes["properties"]:
            yield line("tool", name, argument, required=argument in takes.get("required", []))
        yield from (
            line("tool", name, f"gives:{field}") for field in tool.listing.output_schema["properties"]
        )


def _pages():
    from starlette.applications import Starlette

    from signaldb_web.routes import add_pages

    add_pages(app := Starlette(), otlp_ports=dict)
    return [line("page", route.path) for route in app.routes if "GET" in route.methods]


def _resolved(schema, document):
    return (
        document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    )


if __name__ == "__main__":
    old, new = set(RELEASED.read_text().splitlines()), surface()
    if found := breaks(old, new):
        raise SystemExit("\n".join(found))
    RELEASED.write_text("".join(f"{each}\n" for each in sorted(new)))
