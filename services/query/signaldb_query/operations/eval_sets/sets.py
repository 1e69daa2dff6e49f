"""Listing, reading and changing eval sets."""

from collections.abc import Sequence

from signaldb_core.errors import Invalid, NotFound
from signaldb_core.models import eval_sets as models
from signaldb_core.models.base import Link
from signaldb_core.present.formatting import count
from signaldb_core.times import to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets.hiding import readable_cases
from signaldb_store.eval_sets.reading import Revision, StoredSet

_PATH = "/api/v1/eval-sets"


def list_sets(context: Context) -> models.EvalSetList:
    context.require(Permission.READ_SETS)
    links = {"self": Link(href=_PATH)}
    if context.can(Permission.WRITE_EVALS):
        links["create"] = Link(href=_PATH, method="POST")
    stored = context.store.eval_sets.all(context.dataset_key)
    return models.EvalSetList(items=[_summary(context, each, each.current) for each in stored], links=links)


def find_version(context: Context, name: str, version: str | None) -> tuple[StoredSet, Revision]:
    """By default the current one."""
    context.require(Permission.READ_SETS)
    stored = context.store.eval_sets.get(context.dataset_key, name)
    if version in (None, stored.current.version):
        return stored, stored.current
    for revision in reversed(context.store.eval_sets.revisions(stored)):
        if revision.version == version:
            return stored, revision
    raise NotFound(f"the eval set {name!r} has no version {str(version)[:64]!r}")


def get_set(context: Context, name: str, *, version: str | None = None) -> models.EvalSet:
    sets, (stored, revision) = context.store.eval_sets, find_version(context, name, version)
    return _whole(context, stored, revision, sets.cases(revision, sets.outlines(revision)))


def get_set_page(
    context: Context, name: str, *, version: str | None = None, limit: int = 200, offset: int = 0
) -> models.EvalSetPage:
    sets, (stored, revision) = context.store.eval_sets, find_version(context, name, version)
    cases = sets.cases(revision, sets.outlines(revision)[offset : offset + limit])
    return models.EvalSetPage(
        **dict(_whole(context, stored, revision, cases)),
        total_cases=revision.case_count,
        offset=offset,
        returned=len(cases),
        has_more=offset + len(cases) < revision.case_count,
    )


def list_versions(context: Context, name: str, *, limit: int = 50, offset: int = 0) -> models.SetVersionList:
    stored, _ = find_version(context, name, None)
    revisions = context.store.eval_sets.revisions(stored)[::-1]
    return models.SetVersionList(
        name=name,
        total_versions=len(revisions),
        offset=offset,
        has_more=offset + limit < len(revisions),
        versions=[
            models.SetVersion(
                version=revision.version,
                created_at=to_datetime(revision.created_ns),
                case_count=revision.case_count,
                added=revision.added,
                changed=revision.changed,
                removed=revision.removed,
            )
            for revision in revisions[offset : offset + limit]
        ],
    )


def create_set(
    context: Context, spec: models.EvalSetSpec, origin: models.SavedFrom | None = None
) -> models.EvalSet:
    context.require(Permission.WRITE_EVALS)
    stored = context.store.eval_set_edits.create(context.dataset_key, spec, origin, by=context.actor)
    return _saved(context, stored, spec.cases)


def replace_set(
    context: Context, name: str, spec: models.EvalSetSpec, if_version: str | None = None
) -> models.EvalSet:
    context.require(Permission.WRITE_EVALS)
    if spec.name != name:
        raise Invalid(f"`name` is {spec.name!r}, but the set to replace is {name[:128]!r}")
    stored = context.store.eval_set_edits.replace(
        context.dataset_key, spec, if_version=if_version, by=context.actor
    )
    return _saved(context, stored, spec.cases)


def change_set(context: Context, name: str, changes: models.SetChanges) -> models.EvalSetSummary:
    context.require(Permission.WRITE_EVALS)
    stored = context.store.eval_set_edits.hide_references(
        context.dataset_key, name, changes.hide_references, by=context.actor
    )
    return _summary(context, stored, stored.current)


def delete_set(context: Context, name: str) -> None:
    """Its versions go with it. Its runs stay."""
    context.require(Permission.WRITE_EVALS)
    context.store.eval_set_edits.delete(context.dataset_key, name, by=context.actor)


def append_cases(context: Context, name: str, new: models.NewCases) -> models.Appended:
    """A case whose id the set already has is left as it is."""
    context.require(Permission.WRITE_EVALS)
    stored, added = context.store.eval_set_edits.append(
        context.dataset_key, name, new.cases, by=context.actor
    )
    fresh = set(added)
    present = [case.id for case in new.cases if case.id not in fresh]
    return models.Appended(
        added=len(added),
        already_present=len(present),
        added_ids=added,
        already_present_ids=present,
        version=stored.current.version,
        warnings=_warnings([case for case in new.cases if case.id in fresh]),
    )


def get_case(context: Context, name: str, case_id: str, *, version: str | None = None) -> models.EvalCase:
    sets, (stored, revision) = context.store.eval_sets, find_version(context, name, version)
    if not (found := sets.outlines_of(revision, [case_id])):
        raise NotFound(f"the eval set {name!r} has no case {case_id[:128]!r}")
    return readable_cases(context, stored, sets.cases(revision, found))[0]


def edit_cases(context: Context, name: str, edits: models.CaseEdits) -> models.EvalSetSummary:
    """All of the edits or none. Raises `Conflict` if another has changed one of these cases meanwhile."""
    context.require(Permission.WRITE_EVALS)
    _, seen = find_version(context, name, edits.version)
    stored = context.store.eval_set_edits.edit(name, seen, edits, by=context.actor)
    summary = _summary(context, stored, stored.current)
    summary.warnings = _warnings([*edits.add, *edits.change])
    return summary


def remove_cases(context: Context, name: str, case_ids: Sequence[str]) -> None:
    context.require(Permission.WRITE_EVALS)
    context.store.eval_set_edits.remove(context.dataset_key, name, case_ids, by=context.actor)


def _warnings(cases: Sequence[models.EvalCase]) -> list[str]:
    if not (refused := [case for case in cases if case.local_checks]):
        return []
    return [
        f"the harness will refuse to run {count(len(refused), 'case')}, such as {refused[0].id!r} with"
        f" `{refused[0].local_checks[0]}`: a stored set may not run a command or read a file."
        " Give such checks with --evaluators"
    ]


def _saved(context: Context, stored: StoredSet, cases: list[models.EvalCase]) -> models.EvalSet:
    saved = _whole(context, stored, stored.current, cases)
    saved.warnings = _warnings(cases)
    return saved


def _summary(context: Context, stored: StoredSet, revision: Revision) -> models.EvalSetSummary:
    href, is_current = f"{_PATH}/{stored.name}", revision == stored.current
    links = {"self": Link(href=href if is_current else f"{href}?version={revision.version}")}
    if context.can(Permission.WRITE_EVALS):
        links |= {
            "replace": Link(href=href, method="PUT"),
            "delete": Link(href=href, method="DELETE"),
            "append_cases": Link(href=f"{href}/cases", method="POST"),
            "append_cases_from_traces": Link(href=f"{href}/cases/from-traces", method="POST"),
        }
    return models.EvalSetSummary(
        name=stored.name,
        agent=stored.agent,
        description=stored.description,
        hide_references=bool(stored.hide_references),
        version=revision.version,
        case_count=revision.case_count,
        sources=models.Sources(
            trace=revision.from_trace, upload=revision.from_upload, hand_written=revision.hand_written
        ),
        created_at=to_datetime(stored.created_ns),
        updated_at=to_datetime(stored.updated_ns if is_current else revision.created_ns),
        links=links,
    )


def _whole(
    context: Context, stored: StoredSet, revision: Revision, cases: list[models.EvalCase]
) -> models.EvalSet:
    return models.EvalSet(
        **dict(_summary(context, stored, revision)),
        tenant_id=context.principal.tenant_id,
        dataset=context.principal.dataset_id,
        cases=readable_cases(context, stored, cases),
    )
