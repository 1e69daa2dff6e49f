"""What the demo prints. Every figure comes from the API, through the views of `signaldb-cli`."""

import shlex
import shutil
import sysconfig

from signaldb_cli import output
from signaldb_cli.output import FAINT, STRONG
from signaldb_cli.views.cases import show_case
from signaldb_cli.views.changes import show_change
from signaldb_cli.views.comparison import show_comparison
from signaldb_cli.views.gate import show_decision
from signaldb_cli.views.monitors import show_alert
from signaldb_cli.views.ranking import show_ranking
from signaldb_client import Client
from signaldb_core.models.ranking import ranking_path
from signaldb_server.demo.data import SINCE, Demo

_LISTED_REGRESSIONS = 3


def introduce() -> None:
    output.prose(
        ("A shop's support agent had four versions in two weeks. ", STRONG),
        "Replaying each on its eval set, and sending spans and scores over OpenTelemetry:",
    )


def show_findings(client: Client, stored: Demo) -> None:
    comparison = client.compare(stored.baseline, stored.candidate, limit=_LISTED_REGRESSIONS, tools=True)
    _heading("What changed in the last version?")
    show_comparison(comparison)
    _heading("What went wrong in the worst case?")
    show_case(client.case(stored.candidate, comparison.regressions[0].case_id, baseline=stored.baseline))
    _heading("Is every regression the new version's fault?")
    output.prose("No. Earlier runs show that some cases come and go:")
    output.line()
    regressed = client.cases(stored.candidate, baseline=stored.baseline, only="regressions").cases
    show_change(next(row.change for row in regressed if row.change and row.change.stability == "flaky"))
    _heading("Is production well?")
    output.prose("No. A hotfix went live without a run, and a monitor has caught it:")
    output.line()
    for alert in client.check_monitors().alerts:
        show_alert(alert)


def show_choice(client: Client, run_ids: list[str], *, serving: bool) -> None:
    _heading("Which model and prompt should route the tickets?")
    show_ranking(client.rank(run_ids), client.page_url(ranking_path(run_ids)) if serving else None)


def show_next_steps(api_url: str, api_key: str, stored: Demo, variants: list[str], *, serving: bool) -> None:
    _heading("Explore further")
    if not serving:
        output.prose("Run `signaldb demo --serve` to open its pages, and to get its key for commands like:")
    else:
        output.line("In another terminal:")
        output.line()
        output.line(f"  export SIGNALDB_URL={api_url}")
        output.line(f"  export SIGNALDB_API_KEY={api_key}")
        if not shutil.which("signaldb-cli"):  # As after `make demo`, whose environment is not activated.
            output.line(f'  export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    output.line()
    for command in (
        f"runs --from {SINCE}",
        f"compare @previous {stored.candidate} --tools",
        f"gate {stored.run_ids[0]} {stored.baseline}",
        f"cases {stored.candidate} --only failing",
        f"reviews list {stored.candidate}",
        f"judge Correctness --run {stored.candidate}",
        f"rank {' '.join(variants[-3:])} --limit 5",
        "agents --source production",
        "evaluators",
    ):
        output.line(f"  signaldb-cli evals {command}")
    output.line("  signaldb-cli alerts list")


def show_verdict(client: Client, stored: Demo, *, serving: bool) -> None:
    answer = client.gate(stored.baseline, stored.candidate, limit=0)
    _heading("Is it safe to release?")
    output.prose((f"What `evals gate {stored.baseline} {stored.candidate}` would tell a CI job:", FAINT))
    show_decision(answer if serving else answer.model_copy(update={"link": None}))


def show_pages(sign_in_url: str) -> None:
    _heading("See it in your browser")
    output.line("This link signs you in, once, and opens the comparison:")
    output.line()
    output.line(("  " + sign_in_url, STRONG))
    output.line()
    output.line(("Serving until Ctrl-C, which also deletes the demo's data.", FAINT))


def _heading(title: str) -> None:
    output.line()
    output.line(
        ("── ", FAINT), (title, STRONG), (" " + "─" * (min(output.width(), 80) - len(title) - 4), FAINT)
    )
    output.line()
