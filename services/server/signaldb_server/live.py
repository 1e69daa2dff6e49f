"""Gives the query service the harness's live check, which it may not import itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from signaldb_core.models.live import Credentials, LiveCheck, LiveRequest


@dataclass(frozen=True)
class HarnessLiveChecker:
    """A `LiveChecker`. The harness is slow to import, so the first check does that."""

    endpoints: Mapping[str, str]

    def list_models(self, credentials: Credentials) -> list[str]:
        from signaldb_harness.live import checking

        return checking.list_models(credentials)

    def check(self, credentials: Credentials, request: LiveRequest) -> LiveCheck:
        from signaldb_harness.live import checking

        return checking.check(credentials, request)
