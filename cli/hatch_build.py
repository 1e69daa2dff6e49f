"""Adds what lies outside this folder to a build. An sdist holds its own copies."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SHARED = ("libs/signaldb_client", "libs/signaldb_core", "libs/signaldb_harness")


class SharedSources(BuildHookInterface):
    """The build hook that brings in the packages which both distributions share."""

    def initialize(self, version: str, build_data: dict[str, dict[str, str]]) -> None:
        root = Path(self.root)
        sources = root if (root / "PKG-INFO").exists() else root.parent
        for path in _SHARED:
            name = path if self.target_name == "sdist" else Path(path).name
            build_data["force_include"][str(sources / path)] = name
        licence = "LICENSE" if self.target_name == "sdist" else "signaldb_cli/LICENSE"
        build_data["force_include"][str(sources / "LICENSE")] = licence
