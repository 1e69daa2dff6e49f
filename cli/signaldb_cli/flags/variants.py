"""`--param` and `--matrix`, and the runs that they ask for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from signaldb_cli.flags.options import flag
from signaldb_core.errors import BadData

_UNSAFE_IN_A_FILE_NAME = re.compile(r"[^\w.=,+-]", re.ASCII)
_LONGEST_STEM = 120


@dataclass(frozen=True)
class VariantFlags:
    """The parameters of one run, or of one for each combination."""

    param: list[str] | None = flag("NAME=VALUE", "Give the task this, and label the run with it. Repeatable.")
    matrix: list[str] | None = flag(
        "NAME=A,B", "Run each combination of such values, and rank them. Repeatable."
    )

    def combinations(self) -> list[dict[str, str]]:
        """One without `--matrix`, which is empty without `--param`."""
        from signaldb_core.models.ranking import MAX_RUNS

        choices: dict[str, list[str]] = {}
        for option, given in (("--param", self.param), ("--matrix", self.matrix)):
            for each in given or ():
                name, has_value, text = each.partition("=")
                if not has_value:
                    raise BadData(f"{option} is like name={'value' if option == '--param' else 'a,b'}")
                values = [text] if option == "--param" else [value.strip() for value in text.split(",")]
                if name in choices:
                    raise BadData(f"the parameter {name} is given twice")
                if not all(value.strip() for value in values):  # In CI, a variable that was not set.
                    raise BadData(f"{option} {name} has an empty value")
                if len(set(values)) < len(values):
                    raise BadData(f"--matrix {name} has a value twice: for repeats, use --repeat")
                choices[name] = values
        runs = math.prod(map(len, choices.values()))
        if runs > MAX_RUNS:
            raise BadData(f"--matrix makes {runs:,} combinations, and the limit is {MAX_RUNS}")
        if self.matrix and runs == 1:
            raise BadData("--matrix needs two values or more, such as model=a,b: for one, use --param")
        return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def files_for(combinations: Sequence[dict[str, str]], out: Path, *, is_folder: bool) -> list[Path]:
    """Named after the values that vary: beside `out` if that names a file, and else in it."""
    varying = [name for name in sorted(combinations[0]) if len({each[name] for each in combinations}) > 1]
    labels = (",".join(f"{name}={each[name]}" for name in varying) for each in combinations)
    stems = [_UNSAFE_IN_A_FILE_NAME.sub("_", label)[:_LONGEST_STEM] for label in labels]
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    if out.suffix and not (is_folder or out.is_dir()):
        return [out.with_name(f"{out.stem}-{stem}{out.suffix}") for stem in stems]
    return [out / f"{stem}.jsonl" for stem in stems]
