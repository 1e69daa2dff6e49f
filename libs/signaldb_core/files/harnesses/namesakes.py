"""Ids for a harness's cases, where their names may be missing or shared."""

from collections.abc import Mapping

from signaldb_core.files.harnesses.trials import fingerprint


class CaseIds:
    """Keeps different cases apart, since as trials of one case a pass would hide a failure.

    The first case with a name is known by that alone, so adding another later does not change its id.
    """

    def __init__(self) -> None:
        self._owners: dict[str, list[str]] = {}

    def of(self, name: str, details: Mapping[str, object]) -> str:
        """The name, then hashes of as many of the details as it takes. Equal cases get equal ids."""
        marks = [f"{what}-{fingerprint(value)}" for what, value in details.items()]
        for length in range(len(marks)):
            case_id = " ".join([name, *marks[:length]]).strip()
            if case_id and self._owners.setdefault(case_id, marks) == marks:
                return case_id
        return " ".join([name, *marks]).strip()
