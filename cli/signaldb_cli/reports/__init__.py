"""A gate's answer, written for other programs: JSON, JUnit and Markdown."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from signaldb_cli import output
from signaldb_cli.flags.options import flag
from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_core.models.gate import Gate

_UNFINISHED = "The command ended before the gate could decide. Its log says why."


@dataclass(frozen=True, slots=True, kw_only=True)
class Reports:
    """The files that a gate was asked to write."""

    markdown: Path | None = flag("FILE", "Save the gate's report for a pull request comment.")
    junit: Path | None = flag("FILE", "Save it as JUnit XML.")
    json_report: Path | None = flag("FILE", "Save it as JSON.")

    @property
    def files(self) -> list[Path]:
        return [file for file in (self.markdown, self.junit, self.json_report) if file]

    def begin(self, inputs: Sequence[Path | None]) -> None:
        """Save an `error` first, so that a job that dies never leaves an earlier pass behind."""
        from signaldb_core.models.gate import Gate

        taken = {file.resolve() for file in inputs if file}
        for file in self.files:
            if file == Path("-"):
                raise BadData(
                    "a report is saved to a file, so give its path; --json prints to standard output"
                )
            if file.resolve() in taken:
                raise BadData(f"a report would overwrite {file}, which this command also uses")
            taken.add(file.resolve())
        self._save(Gate.refusal("unfinished", _UNFINISHED))

    def finish(self, answer: "Gate") -> None:
        from signaldb_cli.reports.markdown import as_markdown

        self._save(answer)
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with Path(summary).open("a", encoding="utf-8") as file:
                    file.write(f"\n{as_markdown(answer)}")
            except OSError as error:  # As in a container that has the variable but not the file.
                output.warn(f"could not add to GITHUB_STEP_SUMMARY: {error.strerror}")

    def _save(self, answer: "Gate") -> None:
        from signaldb_cli.reports.junit import as_junit
        from signaldb_cli.reports.markdown import as_markdown

        writers = ((self.json_report, _as_json), (self.junit, as_junit), (self.markdown, as_markdown))
        for file, written in writers:
            if file:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(written(answer), encoding="utf-8", errors="replace")


def _as_json(answer: "Gate") -> str:
    return answer.model_dump_json(indent=2) + "\n"
