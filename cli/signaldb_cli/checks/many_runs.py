"""Many runs that are read on this machine: results files, and stored runs that are downloaded for that."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from signaldb_cli import output
from signaldb_cli.checks.local_side import LocalSide
from signaldb_cli.checks.sides import connected_for, stored_policy, stored_settings
from signaldb_cli.flags import results_files
from signaldb_core.compare.pairing import BY_ID, Pairing, inputs_of, pair_cases
from signaldb_core.errors import BadData
from signaldb_core.files.options import ReadOptions
from signaldb_core.gate.policy import settings_under
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.gate import Policy
from signaldb_core.models.runs import Run, RunFigures
from signaldb_core.ranking.sources import Entrant, distinct_names, names_for_runs
from signaldb_core.records.columns import NO_ROWS, REVIEW, SCORING, subset
from signaldb_core.scoring.pass_rule import observe
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from signaldb_core.stability.history import CaseContent

if TYPE_CHECKING:
    from signaldb_client import Client

_KEPT_BYTES = 64 << 20  # Past this, results wait in a temporary file.
_NO_FIGURES = RunFigures(results=0, cases=0, errors=0, unlinked=0, pass_rate=None, evaluators=[])


@dataclass(frozen=True, kw_only=True)
class _Shelved:
    entrant: Entrant
    side: LocalSide  # Without its results.
    content: CaseContent  # Without its inputs.
    results: tuple[int, int]
    inputs: tuple[int, int]


class LocalRuns:
    """A `RunSource`. Of each run it keeps the columns that scoring reads, and its cases' inputs."""

    def __init__(self, shelf: IO[bytes]) -> None:
        self.settings: dict[str, EvaluatorSettings] = {}
        self._shelf = shelf
        self._runs: list[_Shelved] = []
        self._reference: tuple[int, pa.Table, dict[str, str]] | None = None

    def add(self, name: str, side: LocalSide) -> None:
        """In the order of the names."""
        data, state, loaded = side.run, side.state, side.loaded
        # Its own `describe` would keep the whole file in memory.
        about = data.describe(_NO_FIGURES)
        data = replace(data, results=NO_ROWS, describe=lambda figures: about.model_copy(update=dict(figures)))
        observed = observe(with_trial_verdicts_applied(loaded.results))
        self._runs.append(
            _Shelved(
                entrant=Entrant(name=name, observed=observed, uncovered=bool(state and state.uncovered)),
                side=replace(side, data=data),
                content=CaseContent(set_version=loaded.set_version, edited=loaded.edited),
                results=self._put(subset(loaded.results, [*SCORING.names, REVIEW])),
                inputs=self._put(subset(loaded.results, ["case_id", "input"])),
            )
        )
        self.settings |= state.settings if state else {}

    @property
    def entrants(self) -> list[Entrant]:
        return [run.entrant for run in self._runs]

    @property
    def agents(self) -> list[str]:
        return sorted(filter(None, {run.side.data.describe(_NO_FIGURES).agent for run in self._runs}))

    def load(self) -> Iterator[RunData]:
        return (replace(run.side.data, results=self._take(run.results)) for run in self._runs)

    def has_same_inputs(self, at: int, reference: int) -> bool:
        return bool(self._take(self._runs[at].inputs).equals(self._take(self._runs[reference].inputs)))

    def pairing(self, at: int, reference: int) -> Pairing:
        if self._reference is None or self._reference[0] != reference:
            table = self._take(self._runs[reference].inputs)
            self._reference = reference, table, inputs_of([table])
        (_, theirs, inputs), own = self._reference, self._take(self._runs[at].inputs)
        return (
            BY_ID if not inputs or own.equals(theirs) else pair_cases(inputs_of([own]), inputs, own, theirs)
        )

    def content(self, at: int, case_ids: Collection[str]) -> CaseContent:
        return replace(self._runs[at].content, inputs=inputs_of([self._take(self._runs[at].inputs)]))

    def _put(self, table: pa.Table) -> tuple[int, int]:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return self._shelf.seek(0, os.SEEK_END), self._shelf.write(sink.getvalue())

    def _take(self, place: tuple[int, int]) -> pa.Table:
        self._shelf.seek(place[0])
        return pa.ipc.open_stream(self._shelf.read(place[1])).read_all()


@contextmanager
def local_runs(
    sides: Sequence[Path | str],
    connect: Callable[[], "Client"],
    *,
    agent: str | None = None,
    set: str | None = None,
    reading: Sequence[ReadOptions] = (ReadOptions(),),
    policy: Policy | None = None,
    names: Sequence[str] | None = None,
) -> Iterator[LocalRuns]:
    """Each side is a file or a stored run's reference. A file is read once with each of `reading`.

    Only a stored run makes it connect, and the server's settings then hold for the files too.
    """
    wanted: list[tuple[Path, ReadOptions] | Run] = []
    for side in sides:
        if isinstance(side, Path):
            wanted += [(side, each) for each in reading]
        else:
            wanted.append(connected_for(side, connect).run(side, agent=agent, set=set))
    _refuse_repeats(wanted)
    names = names or _names(wanted, by_system=len(reading) > 1)
    with SpooledTemporaryFile(_KEPT_BYTES) as shelf:
        runs = LocalRuns(shelf)
        for name, each in sorted(zip(names, wanted, strict=True), key=lambda pair: pair[0]):
            runs.add(name, LocalSide.download(connect(), each) if isinstance(each, Run) else _read(*each))
        if any(isinstance(each, Run) for each in wanted):
            runs.settings = stored_settings(connect())
            if policy is None and (stored := stored_policy(connect(), runs.agents)):
                policy = stored.policy
        runs.settings = settings_under(policy or Policy(), runs.settings)
        yield runs


def _read(file: Path, options: ReadOptions) -> LocalSide:
    found = results_files.read_beside_others(file, options)
    output.warn(*(f"{file}: {warning}" for warning in found.warnings))
    return LocalSide.of_file(str(file), found)


def _names(wanted: Sequence[tuple[Path, ReadOptions] | Run], *, by_system: bool) -> list[str]:
    def of_file(file: Path, options: ReadOptions) -> list[str | None]:
        if by_system:
            return [options.system, f"{file.stem} ({options.system})", None, f"{file} ({options.system})"]
        return [file.stem, None, None, str(file)]

    stored = iter(
        names_for_runs([(each.run_id, each.agent, each.version) for each in wanted if isinstance(each, Run)])
    )
    return distinct_names([next(stored) if isinstance(each, Run) else of_file(*each) for each in wanted])


def _refuse_repeats(wanted: Sequence[tuple[Path, ReadOptions] | Run]) -> None:
    seen = set()
    for each in wanted:
        key: object = each.run_id if isinstance(each, Run) else (each[0].resolve(), each[1].system)
        if key in seen:
            raise BadData(f"{each.run_id if isinstance(each, Run) else each[0]} is given twice")
        seen.add(key)
