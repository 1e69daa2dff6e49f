"""The tests that a command line names, as an eval set: its name, and its cases' ids."""

import os
import re
from pathlib import Path

import pytest
from _pytest.mark.expression import Expression

from signaldb_core.files.harnesses.trials import fingerprint, fitted_id
from signaldb_core.files.tables.cells import MAX_CASE_ID_BYTES
from signaldb_harness.privacy import Privacy

_MAX_SET_NAME = 128


class Suite:
    """Paths, `--ignore` and `-m` say which suite is meant. Whatever else leaves tests out makes a subset."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self.privacy = config, Privacy()
        # Not pytest's rootdir, which moves when a flag's value happens to name a file elsewhere.
        self.root = config.inipath.parent if config.inipath else config.invocation_params.dir

    @property
    def name(self) -> str:
        """Another choice of tests is another set, so it is never taken for this one's previous run."""
        given = self._config.option
        paths = sorted({self._from_root(each.partition("::")[0]) for each in self._config.args} - {"."})
        ignored = sorted(map(self._from_root, (*(given.ignore or ()), *(given.ignore_glob or ()))))
        words = [*(paths or ["pytest"]), *(f"without {each}" for each in ignored), given.markexpr]
        slug = re.sub(r"[^a-z0-9._]+", "-", " ".join(words).lower()).strip("._-")
        return (fitted_id(slug, _MAX_SET_NAME) or "pytest").replace("~", "-")

    def _from_root(self, path: str | Path) -> str:
        return Path(os.path.relpath(self._config.invocation_params.dir / path, self.root)).as_posix()

    def holds(self, item: pytest.Item) -> bool:
        """Whether `-m` keeps this test. pytest does not say why it deselected one."""

        def has(name: str, /, **values: object) -> bool:
            return any(values.items() <= mark.kwargs.items() for mark in item.iter_markers(name))

        marks = self._config.option.markexpr
        return not marks or Expression.compile(marks).evaluate(has)

    def case_id(self, node_id: str, path: Path | None = None) -> str:
        file, separator, test = node_id.partition("::")
        option = self._config.getoption
        is_grouped = option("dist", "") == "loadgroup" or option("loadgroup", False)
        if is_grouped and test.rfind("@") > test.rfind("]"):  # xdist adds the test's group.
            test = test.rpartition("@")[0]
        whole = self._from_root(path or self._config.rootpath / file) + separator + test
        # pytest makes ids of a test's parameters, which may hold what must not be stored.
        if (redacted := self.privacy.text(whole)) != whole:
            whole = f"{redacted}~{fingerprint(whole)}"
        return fitted_id(whole, MAX_CASE_ID_BYTES) or ""
