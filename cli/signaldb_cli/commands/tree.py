"""Where each command sits. A new top-level one also needs its line in `main.COMMANDS`."""

import typer

from signaldb_cli.commands import (
    accounts,
    cases,
    compare,
    decisions,
    doctor,
    drift,
    eval_set_edits,
    eval_sets,
    gate,
    harness,
    judges,
    live,
    mcp,
    members,
    monitors,
    overviews,
    processors,
    production,
    query,
    queues,
    ranking,
    reviews,
    runs,
    scoring,
    set_audit,
    upload,
    webhooks,
)

evals = typer.Typer(help="Run, upload, list and compare eval runs.")
evals.add_typer(harness.commands)
evals.add_typer(upload.commands)
evals.add_typer(compare.commands)
evals.add_typer(gate.commands)
evals.add_typer(ranking.commands)
evals.add_typer(set_audit.commands)
evals.add_typer(decisions.commands)
evals.add_typer(reviews.commands)
evals.add_typer(drift.commands)
evals.add_typer(cases.commands)
evals.add_typer(runs.commands)
evals.add_typer(overviews.commands)
evals.add_typer(production.commands)
evals.add_typer(queues.commands)
evals.add_typer(judges.commands)
evals.add_typer(scoring.commands)
evals.add_typer(live.commands)

admin = typer.Typer(help="Manage tenants, datasets, members and API keys.")
admin.add_typer(accounts.tenants, name="tenant")
admin.add_typer(accounts.datasets, name="dataset")
admin.add_typer(accounts.api_keys, name="api-key")
admin.add_typer(members.members, name="member")
admin.add_typer(members.audit)
admin.add_typer(processors.edits, name="processors")
admin.add_typer(eval_set_edits.commands, name="eval-sets")

app = typer.Typer(rich_markup_mode=None, add_completion=False)
app.add_typer(evals, name="evals")
app.add_typer(eval_sets.commands, name="eval-sets")
app.add_typer(processors.commands, name="processors")
app.add_typer(monitors.alerts, name="alerts")
app.add_typer(monitors.monitors, name="monitors")
app.add_typer(webhooks.commands, name="webhooks")
app.add_typer(admin, name="admin")
app.add_typer(accounts.personal_keys, name="personal-key")
app.add_typer(cases.traces)
app.add_typer(query.commands)
app.add_typer(mcp.commands)
app.add_typer(accounts.commands)
app.add_typer(doctor.commands)
