"""An agent's gate policy."""

import json

from starlette.responses import Response

from signaldb_core.gate.policy import read_policy
from signaldb_core.models.gate import Policy
from signaldb_query.operations.context import Permission
from signaldb_query.operations.decisions import policies
from signaldb_query.operations.runs import catalog
from signaldb_web.page_request import PageRequest


def show(page: PageRequest) -> Response:
    if (agent := page.text("agent")) is None:
        return _show_list(page)
    stored = policies.find_policy(page.context, [agent])
    policy = stored.policy if stored else Policy()
    own = policy.model_dump(mode="json", exclude_defaults=True)
    values = policy.model_dump(mode="json") | own
    return page.render(
        "policy.html",
        agent=agent,
        stored=stored,
        own=own,
        values={key: _shown(values[key]) for key in sorted(values, key=lambda key: key not in own)},
        meanings={key: field.description for key, field in Policy.model_fields.items()},
        text=json.dumps(own, indent=2, ensure_ascii=False) if own else "",
    )


def _show_list(page: PageRequest) -> Response:
    stored = set(policies.list_policies(page.context).agents)
    agents = stored | {run.agent for run in catalog.newest_of_each(page.context) if run.agent}
    return page.render("policies.html", agents=sorted(agents), stored=stored)


def save(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    agent, policy = page.required("agent"), read_policy(page.required("policy").encode())
    saved = policies.replace_policy(page.context, agent, policy, page.required("replaces"))
    return page.go("/evals/policy", agent=saved.agent, done="saved")


def delete(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    policies.delete_policy(page.context, page.required("agent"))
    return page.go("/evals/policy", agent=page.text("agent"), done="deleted")


def _shown(value: object) -> str | None:
    return None if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
