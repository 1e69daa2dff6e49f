"""Ids for cases that their harness knows only by a name or a question, which two of them may share."""

from collections.abc import Sequence

from signaldb_core.files.harnesses.trials import fingerprint


def told_apart(names: Sequence[str], contents: Sequence[object]) -> list[str]:
    """The names, with a hash of the content added to any that different cases share.

    Rows with the same name and content keep one id: they are trials of one case.
    """
    hashes = list(map(fingerprint, contents))
    first: dict[str, str] = {}
    shared = {name for name, each in zip(names, hashes, strict=True) if first.setdefault(name, each) != each}
    return [f"{name}~{each}" if name in shared else name for name, each in zip(names, hashes, strict=True)]
