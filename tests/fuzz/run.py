"""Runs Atheris on one parser: `python -m fuzz.run PARSER CORPUS [libFuzzer's flags]`, from `tests`."""

import json
import random
import sys
from contextlib import suppress
from pathlib import Path

import atheris

PACKAGES = ["signaldb_cli", "signaldb_core", "signaldb_ingest", "signaldb_store", "signaldb_writer"]
ODD = [None, True, 0, -1, 2**31, 2**63, -(2**63) - 1, 10**400, 1e308, 5e-324, float("nan"), float("inf")]
ODD += ["", " ", "\0", "\ud800", "NaN", "1e999", "²", "9" * 5000, "é" * 300, "[]", "{}", [], {}, [[]], [None]]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutate_json(text, chance):
    root = [json.loads(text)]
    found = list(places(root))
    (holder, key), (other, other_key), way = chance.choice(found), chance.choice(found), chance.random()
    value = holder[key]
    if isinstance(value, str) and value[:1] in ("[", "{") and way < 0.8:
        holder[key] = mutate_json(value, chance)  # Harnesses put JSON in strings.
    elif isinstance(value, str) and way < 0.2:
        holder[key] = atheris.Mutate(value.encode(errors="replace"), len(value) + 32).decode(errors="replace")
    elif way < 0.7 or holder is root:
        holder[key] = chance.choice(ODD)
    elif way < 0.85:
        holder[key] = json.loads(json.dumps(other[other_key]))
    else:
        del holder[key]
    return json.dumps(root[0])


def mutate(data, max_size, seed):
    """Changing bytes nearly always breaks JSON, so mostly change one of its values instead."""
    chance = random.Random(seed)
    if data[:1] in (b"{", b"[") and chance.random() < 0.9:
        with suppress(ValueError, RecursionError):
            return mutate_json(data, chance).encode()[:max_size]
        with suppress(ValueError, RecursionError):
            first, end, rest = data.partition(b"\n")
            return (mutate_json(first, chance).encode() + end + rest)[:max_size]
    return atheris.Mutate(data, max_size)


def main(name, corpus, *flags):
    with atheris.instrument_imports(include=PACKAGES):
        from fuzz import parsers

        parser = getattr(parsers, name)
        Path(corpus).mkdir(exist_ok=True)
        seeds = parsers.SEEDS[parser]()
        for number, seed in enumerate(seeds):
            Path(corpus, f"seed-{number}").write_bytes(seed)
            parser(seed)  # Whatever it imports late is instrumented too.
    atheris.Setup([sys.argv[0], corpus, *flags], parser, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
