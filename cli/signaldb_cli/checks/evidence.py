"""What a gate is given beside its two runs: the files of earlier runs, and those of reruns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli import output
from signaldb_cli.flags import results_files
from signaldb_cli.flags.options import flag
from signaldb_core.errors import BadData
from signaldb_core.files.options import HARNESS_FORMATS, ReadOptions
from signaldb_core.present.formatting import count

if TYPE_CHECKING:
    from signaldb_core.models.gate import Gate
    from signaldb_core.models.stability import Rerun, RerunSide, WantedTrials

HistoryFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--history", metavar="FILE", help="A run before a baseline that is a file. Repeat it, oldest first."
    ),
]


@dataclass(frozen=True, kw_only=True)
class RerunFiles:
    """How a harness of your own is told what to run again, and hands the results back."""

    rerun_list: Path | None = flag(
        "FILE", "Save the ids of the flipped cases to run again, one on each line."
    )
    reruns: list[Path] | None = flag("FILE", "Their fresh results. Repeatable.", "--reruns")
    baseline_reruns: list[Path] | None = flag(
        "FILE", "Likewise from the baseline's agent, where there is no history.", "--baseline-reruns"
    )

    @property
    def inputs(self) -> list[Path]:
        return [*(self.reruns or ()), *(self.baseline_reruns or ())]

    def begin(self, others: Sequence[Path | None]) -> None:
        """Empty the list first, so that a gate that ends early leaves no earlier ids to loop on."""
        if self.rerun_list:
            if self.rerun_list.resolve() in {file.resolve() for file in others if file}:
                raise BadData(f"--rerun-list would overwrite {self.rerun_list}, which this command also uses")
            self._save([])

    def read(self, reading: ReadOptions) -> list["Rerun"]:
        sides: dict[RerunSide, list[Path] | None] = {
            "candidate": self.reruns,
            "baseline": self.baseline_reruns,
        }
        return [_rerun(file, side, reading) for side, files in sides.items() for file in files or ()]

    def listed(self, answer: "Gate") -> list["WantedTrials"]:
        wanted = answer.reruns.cases if answer.reruns and self.rerun_list else []
        return [each for each in wanted if each.candidate or self.baseline_reruns]

    def finish(self, answer: "Gate") -> None:
        """`answer` must have the cases' ids as they are, not redacted."""
        listed = self.listed(answer)
        self._save([each.case_id for each in listed if len(each.case_id.splitlines()) == 1])
        if listed:
            times = count(max(each.candidate + each.baseline for each in listed), "more trial")
            output.note(
                f"{self.rerun_list} names {count(len(listed), 'case')} to run again, for up to {times} each."
            )

    def _save(self, case_ids: list[str]) -> None:
        if self.rerun_list:
            self.rerun_list.parent.mkdir(parents=True, exist_ok=True)
            self.rerun_list.write_text("".join(f"{each}\n" for each in case_ids), encoding="utf-8")


def _rerun(file: Path, side: "RerunSide", reading: ReadOptions) -> "Rerun":
    from signaldb_core.stability.reruns import rerun_of

    found = results_files.read_file(file, replace(reading, instance_ids=()))
    for warning in found.warnings:
        output.warn(f"{file}: {warning}")
    # Another harness's file gives its model or prompt as the version, which an upload often replaces.
    version = found.version if found.format not in HARNESS_FORMATS else None
    if not (rerun := rerun_of(found.results, side, version)).results:
        raise BadData(f"{file} has no result with a case id, so it cannot settle a case")
    return rerun


def refuse_repeats(files: Sequence[Path], others: Sequence[Path]) -> None:
    """The same results twice would count as twice the evidence. `others` may repeat among themselves."""
    if Path("-") in files:
        raise BadData("history and reruns are read from files, not from standard input")
    for left, right in (*combinations(files, 2), *((file, other) for file in files for other in others)):
        if right != Path("-") and left.samefile(right):
            raise BadData(f"{left} is given twice: history and reruns must each be a run of their own")
