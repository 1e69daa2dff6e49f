"""Every route by which two runs can reach the gate."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

EXIT_CODES = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}


class Outcome(NamedTuple):
    decision: str
    gates: tuple[str, ...] = ()

    @classmethod
    def of(cls, answer):
        return cls(answer["decision"], tuple(sorted(reason["gate"] for reason in answer["reasons"])))


@dataclass(frozen=True)
class Copies:
    """One run: stored, exported, and in its harness's own file if it has one."""

    stored: str
    jsonl: Path
    csv: Path
    file: Path | None
    flags: tuple[str, ...]


def cli_gate(cli, baseline, candidate, *flags):
    ended = cli("evals", "gate", baseline, candidate, *flags, "--json")
    answer = json.loads(ended.out)
    assert ended.code == EXIT_CODES[answer["decision"]], ended.err
    return answer


class User:
    """Someone with the command line, the HTTP API and an MCP session on one tenant."""

    def __init__(self, cli, tenant, mcp):
        self.cli, self.tenant, self.mcp = cli, tenant, mcp

    def do(self, *command):
        ended = self.cli("evals", *command)
        assert ended.code == 0, ended.err

    def send(self, run, format):
        file = format.store(run, self)
        exports = [Path(f"{run.name}-export.{ending}") for ending in ("jsonl", "csv")]
        for export in exports:
            self.do("export", run.name, "--output", export)
        return Copies(run.name, *exports, file, format.flags)

    def http_gate(self, baseline, candidate):
        sides = {"baseline": baseline, "candidate": candidate}
        return self.tenant.http.post("/evals/gate", json=sides).raise_for_status().json()

    def answers(self, old, new):
        """The gate's answer, by route."""
        pairs = {
            "two stored runs": (old.stored, new.stored),
            "two exports": (old.jsonl, new.csv),
            "export and stored run": (old.csv, new.stored),
            "stored run and export": (old.stored, new.jsonl),
        }
        answers = {route: cli_gate(self.cli, *pair) for route, pair in pairs.items()}
        if old.file and new.file:
            answers["two files"] = cli_gate(self.cli, old.file, new.file, *new.flags)
        if old.file:
            answers["file and stored run"] = cli_gate(self.cli, old.file, new.stored, *old.flags)
        if new.file:
            answers["stored run and file"] = cli_gate(self.cli, old.stored, new.file, *new.flags)
        sides = {"baseline": old.stored, "candidate": new.stored}
        answers["HTTP"] = self.http_gate(**sides)
        answers["MCP"] = self.mcp.result("gate_eval_run", **sides).structured_content
        return answers

    def outcome(self, old, new):
        """The decision and its reasons' gates, on which all routes must agree."""
        outcomes = {route: Outcome.of(answer) for route, answer in self.answers(old, new).items()}
        assert outcomes == dict.fromkeys(outcomes, outcomes["HTTP"])
        return outcomes["HTTP"]
