"""What happens once a run is stored: `--compare-to`, `--fail-if` and `--gate`, and the exit code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from signaldb_cli import exits, output, views
from signaldb_cli.checks import evidence, fail_if, gating
from signaldb_cli.checks.merge_base import MergeBase, is_merge_base
from signaldb_cli.checks.publishing import published
from signaldb_cli.checks.sides import Sides, as_side
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.options import flag, switch
from signaldb_cli.reports import Reports
from signaldb_core.errors import BadData, Forbidden, NotFound, SignalDBError
from signaldb_core.files.options import ReadOptions

if TYPE_CHECKING:
    from signaldb_cli.checks.confirming import Confirmation
    from signaldb_client import Client
    from signaldb_core.models.gate import Gate, OwnReason, Reason
    from signaldb_core.models.ingests import Upload
    from signaldb_core.models.runs import Run

_LISTED_REGRESSIONS = 10


@dataclass(frozen=True)
class CheckFlags:
    """The flags of `Checks`, as they were given."""

    compare_to: str | None = flag("RUN", f"Compare with this baseline. {options.SIDES}")
    conditions: list[str] | None = flag(
        "CONDITION",
        'Exit 1 if it holds: "Correctness.pass_rate < 0.9". Also .mean, .error_rate and .results. '
        "Exit 3 if errors leave that open. Repeatable.",
        "--fail-if",
    )
    gate: bool = switch("--gate", "Gate against --compare-to: exit 1 on fail, 3 on inconclusive.")
    policy: gating.PolicyFile = None
    strict: gating.Strict = False
    no_record: gating.NoRecord = False
    pin_if_pass: gating.PinIfPass = False
    history: evidence.HistoryFiles = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Checks:
    """What the flags ask to be checked once a run has ended."""

    baseline: str | None
    conditions: list[fail_if.Condition]
    terms: gating.Terms | None  # None without --gate.
    reports: Reports
    history: Sequence[Path] = ()
    confirmation: "Confirmation | None" = None  # Only our own harness can run cases again.

    @classmethod
    def parse(cls, given: CheckFlags, reports: Reports, inputs: Sequence[Path]) -> Self:
        """Call it before any work, so that a mistake costs nothing. No report may overwrite `inputs`."""
        terms, history = None, given.history or []
        if given.gate:
            side = as_side(given.compare_to or "")
            files = [*inputs, *history, *([side] if isinstance(side, Path) else [])]
            terms = gating.Terms(
                policy=gating.begin(reports, given.policy, inputs=files),
                strict=given.strict,
                record=not given.no_record,
                pin_if_pass=given.pin_if_pass,
            )
            if given.compare_to is None:
                raise BadData("--gate needs a baseline: add --compare-to, such as --compare-to @pinned")
            if history:
                with gating.refusals(reports):
                    Sides.check_history(side, history)
        elif given.policy or given.strict or reports.files:
            raise BadData("--policy, --strict, --markdown, --junit and --json-report need --gate")
        elif given.no_record or given.pin_if_pass or history:
            raise BadData("--no-record, --pin-if-pass and --history need --gate")
        if is_merge_base(given.compare_to):
            with gating.refusals(reports):
                MergeBase.ask_git(given.compare_to or "")
        parsed = [fail_if.parse(condition) for condition in given.conditions or ()]
        return cls(
            baseline=given.compare_to, conditions=parsed, terms=terms, reports=reports, history=history
        )

    def run(
        self,
        client: "Client",
        stored: "Upload | Run",
        *,
        as_json: bool = False,
        expect_cases: int | None = None,
        reading: ReadOptions | None = None,
    ) -> int:
        """Print the findings and give the exit code. With `as_json`, nothing goes to standard output.

        `reading` says how to read a baseline that is a file.
        """
        baseline, candidate = as_side(self.baseline or ""), f"id:{stored.run_id}"
        sides = Sides(
            baseline,
            candidate,
            connect=lambda: client,
            reading=reading or ReadOptions(),
            history=self.history,
        )
        return self._check(sides, stored, as_json, expect_cases)

    def run_on_file(self, file: Path, connect: Callable[[], "Client"], *, as_json: bool = False) -> int:
        """Likewise for results that were only saved. It connects only if the baseline is a stored run."""
        from signaldb_core.scoring.scored_run import ScoredRun

        sides = Sides(as_side(self.baseline or ""), file, connect=connect, history=self.history)
        figures = ScoredRun.alone(results_files.read_file(file, sides.reading).results).figures()
        return self._check(sides, figures, as_json, None)

    def _check(
        self, sides: Sides, figures: "fail_if.Checked", as_json: bool, expect_cases: int | None
    ) -> int:
        code, answer = exits.OK, None
        held = fail_if.check(self.conditions, figures) if self.terms else []
        try:
            if self.terms is None:
                self._compare(sides, as_json)
            else:
                with gating.refusals(self.reports):
                    self._require_baseline()
                    answer = self._gate(sides, self.terms, expect_cases, _as_reasons(held))
        except BrokenPipeError:
            raise
        except (SignalDBError, OSError) as error:
            kept = "saved" if isinstance(sides.candidate, Path) else "stored"
            doing = "comparing" if self.terms is None else "gating"
            output.complain(f"the run is {kept}, but {doing} it failed: {exits.cause(error)}")
            code = exits.TROUBLE
        if answer is not None:
            return self._conclude(answer, as_json)
        tripped = exits.OK if self.terms else fail_if.exit_code(fail_if.check(self.conditions, figures))
        return tripped if tripped == exits.TRIPPED else code or tripped

    def _gate(
        self, sides: Sides, terms: gating.Terms, expect_cases: int | None, reasons: list["OwnReason"]
    ) -> "Gate":
        gate = partial(sides.gate, expect_cases=expect_cases, reasons=reasons)
        if self.confirmation is None:
            return gate(terms)
        # Only the last look is a decision, to be recorded and to move the pin.
        look = partial(gate, replace(terms, record=False, pin_if_pass=False), limit=0, publish=False)
        return gate(terms, reruns=self.confirmation.settle(lambda reruns: look(reruns=reruns)))

    def _require_baseline(self) -> None:
        """A blank one is a CI variable that was not set."""
        if (self.baseline or "").strip() in ("", "latest:"):
            raise NotFound(f"--compare-to {self.baseline!r} names no run")

    def _conclude(self, answer: "Gate", as_json: bool) -> int:
        self.reports.finish(answer)
        if as_json:
            views.gate.note_decision(answer)
        else:
            output.line()
            views.gate.show_gate(answer)
        return answer.exit_code

    def _compare(self, sides: Sides, as_json: bool) -> None:
        from signaldb_core.models.comparison import page_path

        baseline_id = None
        try:
            if self.baseline is not None:
                self._require_baseline()
                comparison = sides.compare(limit=_LISTED_REGRESSIONS)
                baseline_id = None if sides.files else comparison.baseline.run_id
                if not as_json:
                    output.line()
                    views.comparison.show_comparison(comparison)
        except NotFound as error:
            # The first run of a new agent has no baseline, and that must not block it.
            output.warn(f"nothing to compare with: {error}")
        except Forbidden as error:
            if sides.files or str(sides.baseline).startswith(("latest:", "@")):
                raise
            output.warn(f"only linking to the comparison: {error}")
            baseline_id = str(sides.baseline).removeprefix("id:")
        if isinstance(sides.candidate, Path):
            return
        label, path = "Runs", "/evals/runs"
        if baseline_id is not None:
            label, path = "Compare", page_path(baseline_id, sides.candidate.removeprefix("id:"))
        if not as_json:
            output.line()
        (output.note if as_json else output.line)(f"{label}: {sides.connect().page_url(path)}")


def _as_reasons(held: Sequence["Reason"]) -> list["OwnReason"]:
    """The gate takes in what `--fail-if` found, so that its reports, its record and the pin all heed it."""
    from signaldb_core.models.gate import OwnReason

    verbs = {"fail": "held", "inconclusive": "may hold"}
    told = (
        {
            "gate": each.gate,
            "decision": each.decision,
            "detail": f"--fail-if {verbs[each.decision]}: {each.detail}.",
        }
        for each in held
    )
    return [published(OwnReason.model_validate(each)) for each in told]
