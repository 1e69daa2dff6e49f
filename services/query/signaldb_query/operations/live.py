"""A live check for a visitor. Their key is never stored, logged or traced, so there is no audit entry."""

from collections.abc import Sequence

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData, Forbidden, NotFound
from signaldb_core.models.live import MAX_LIVE_CASES, Credentials, LiveCheck, LiveRequest
from signaldb_query.operations.context import Context, LiveChecker, Permission
from signaldb_query.operations.eval_sets.sets import get_set_page
from signaldb_query.operations.lanes import moved_to


def list_providers(context: Context) -> dict[str, str]:
    """The operator's endpoints, by name."""
    return dict(_checker(context).endpoints)


def list_models(context: Context, provider: str, key: str) -> list[str]:
    checker = _checker(context)
    credentials = _credentials(checker, provider, key)
    with moved_to(context.service.lanes.live_checks, context.principal):
        return checker.list_models(credentials)


def first_cases(context: Context, name: str) -> tuple[Sequence[Case], int]:
    """Of a stored set, and how many more it has."""
    _checker(context)
    found = get_set_page(context, name, limit=MAX_LIVE_CASES)
    if any(case.reference_hidden for case in found.cases):
        raise Forbidden(
            f"the eval set {name} hides its references and checks from you, and a live check would show them"
        )
    return [case.as_case() for case in found.cases], found.total_cases - len(found.cases)


def check(context: Context, provider: str, key: str, request: LiveRequest) -> LiveCheck:
    checker = _checker(context)
    credentials = _credentials(checker, provider, key)
    with moved_to(context.service.lanes.live_checks, context.principal):
        return checker.check(credentials, request)


def _checker(context: Context) -> LiveChecker:
    context.require(Permission.READ_SETS)
    if context.service.live is None:
        raise NotFound(
            "the live check is off on this server. Its operator can set `live.enabled`,"
            " and `signaldb-cli evals live` does the same from your own machine"
        )
    return context.service.live


def _credentials(checker: LiveChecker, provider: str, key: str) -> Credentials:
    if provider not in checker.endpoints:
        raise BadData(f"the provider must be one of {', '.join(checker.endpoints)}")
    return Credentials(checker.endpoints[provider], key.strip())
