"""Stored eval sets. Where a call takes a `version`, it is by default the current one."""

from collections.abc import Sequence

from signaldb_client.connection import Connection, Params, segment
from signaldb_core.models import eval_sets as models
from signaldb_core.models.set_audit import LeadKind, SetAudit


def _path(name: str, below: str = "") -> str:
    return f"/eval-sets/{segment(name)}{below}"


class EvalSetCalls(Connection):
    """The methods of `Client` that read and change eval sets."""

    def eval_sets(self) -> models.EvalSetList:
        return self._call(models.EvalSetList, "GET", "/eval-sets")

    def eval_set(self, name: str, *, version: str | None = None) -> models.EvalSet:
        """The set with all its cases, in order. A run that replays them should record its `version`."""
        return self._call(models.EvalSet, "GET", _path(name), {"version": version})

    def eval_cases(
        self, name: str, *, version: str | None = None, limit: int | None = None, offset: int | None = None
    ) -> models.EvalSetPage:
        params = {"version": version, "limit": limit, "offset": offset}
        return self._call(models.EvalSetPage, "GET", _path(name, "/cases"), params)

    def eval_set_versions(
        self, name: str, *, limit: int | None = None, offset: int | None = None
    ) -> models.SetVersionList:
        return self._call(
            models.SetVersionList, "GET", _path(name, "/versions"), {"limit": limit, "offset": offset}
        )

    def eval_set_history(
        self,
        name: str,
        *,
        version: str | None = None,
        agent: str | None = None,
        runs: int | None = None,
        run_offset: int | None = None,
        only: models.HistoryFilter | None = None,
        category: str | None = None,
        search: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> models.SetHistory:
        """Each case's verdict in each of the set's last runs."""
        columns: Params = {"version": version, "agent": agent, "runs": runs, "run_offset": run_offset}
        rows = {"only": only, "category": category, "search": search, "limit": limit, "offset": offset}
        return self._call(models.SetHistory, "GET", _path(name, "/history"), {**columns, **rows})

    def audit_eval_set(
        self,
        name: str,
        *,
        version: str | None = None,
        agent: str | None = None,
        runs: int | None = None,
        named_runs: Sequence[str] = (),
        evaluator: str | None = None,
        kind: LeadKind | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> SetAudit:
        """Over `named_runs`, or else the newest `runs`. `limit` and `offset` page each kind of lead."""
        over: Params = {"version": version, "agent": agent, "runs": runs, "run": list(named_runs)}
        leads = {"evaluator": evaluator, "kind": kind, "limit": limit, "offset": offset}
        return self._call(SetAudit, "GET", _path(name, "/audit"), {**over, **leads})

    def create_eval_set(self, spec: models.EvalSetSpec) -> models.EvalSet:
        return self._call(models.EvalSet, "POST", "/eval-sets", body=spec)

    def replace_eval_set(self, spec: models.EvalSetSpec, *, if_version: str | None = None) -> models.EvalSet:
        """Never creates a set. Earlier versions stay readable."""
        return self._call(models.EvalSet, "PUT", _path(spec.name), {"if_version": if_version}, body=spec)

    def hide_references(self, name: str, hide: bool = True) -> models.EvalSetSummary:
        """From every key and member who cannot change the set."""
        return self._call(models.EvalSetSummary, "PATCH", _path(name), body={"hide_references": hide})

    def delete_eval_set(self, name: str) -> None:
        """Removes every version. The set's runs stay."""
        self._delete(_path(name))

    def append_eval_cases(self, name: str, cases: Sequence[models.EvalCase]) -> models.Appended:
        """A case whose id the set already has is left as it is."""
        return self._call(
            models.Appended, "POST", _path(name, "/cases"), body=models.NewCases(cases=list(cases))
        )

    def edit_eval_cases(self, name: str, edits: models.CaseEdits) -> models.EvalSetSummary:
        """Raises `Conflict` if one of these cases has changed since `edits.version`."""
        return self._call(models.EvalSetSummary, "PATCH", _path(name, "/cases"), body=edits)

    def append_eval_cases_from_traces(self, name: str, wanted: models.FromTraces) -> models.AddedFromTraces:
        return self._call(models.AddedFromTraces, "POST", _path(name, "/cases/from-traces"), body=wanted)

    def remove_eval_cases(self, name: str, case_ids: Sequence[str]) -> None:
        self._delete(_path(name, "/cases"), {"id": list(case_ids)})

    def save_regressions(self, wanted: models.FromRegressions) -> models.SavedRegressions:
        """Copy a comparison's regressed cases into a new set."""
        return self._call(models.SavedRegressions, "POST", "/eval-sets/from-regressions", body=wanted)
