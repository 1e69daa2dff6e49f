"""Simulated reviews. No person gave them: they follow from the facts that each case's answer must hold."""

from collections.abc import Sequence

from signaldb_client import Client
from signaldb_core.models.judging import NewQueue
from signaldb_core.models.reviews import NewReview
from signaldb_server.demo.cases import DemoCase
from signaldb_server.demo.evaluators import DOUBTED_SCORE

REVIEWER, EVALUATOR = "simulated reviewer", "Correctness"
# Of the judge's fails. The rest are left, so that there is still something to find.
_CORRECTED, _CONFIRMED = 1, 3
# The rest of the queue is left for the visitor.
QUEUE, _DRAWN, _DONE = "Simulated spot check", 30, 20


def simulate_reviews(client: Client, api_url: str, run_id: str, cases: Sequence[DemoCase]) -> int:
    """Review a few failures and the start of a queue, under a key of their own. Returns how many."""
    facts, wrong, right = {case.id: case.facts for case in cases}, list[str](), list[str]()
    for row in client.cases(run_id, only="failing", evaluator=EVALUATOR, limit=len(cases)).cases:
        # The judge's score is the share of the facts, except where it merely doubts an answer.
        is_doubted = row.cells[EVALUATOR].mean == DOUBTED_SCORE
        (wrong if is_doubted else right).append(row.case_id)
    queue = client.create_queue(NewQueue(name=QUEUE, run=run_id, evaluator=EVALUATOR, sample=_DRAWN, seed=0))
    chosen = [(case_id, None) for case_id in (*wrong[:_CORRECTED], *right[:_CONFIRMED])]
    reviews = []
    for case_id, trial in [*chosen, *((each.case or "", each.trial) for each in queue.items[:_DONE])]:
        if not (shown := client.case(run_id, case_id, trial=trial).candidate) or not shown.output:
            continue
        missing = [fact for fact in facts[case_id] if fact not in shown.output]
        why = f"the answer never says {missing[0]!r}" if missing else "the answer has every fact"
        reviews.append(
            NewReview(
                run=run_id,
                case=case_id,
                evaluator=EVALUATOR,
                trial=shown.trial,
                verdict="fail" if missing else "pass",
                note=f"Simulated review: {why}.",
            )
        )
    tenant = client.whoami().tenant.id
    key = client.create_api_key(tenant, scopes=["evals:review"], name=REVIEWER)
    with Client(api_url, key.key) as reviewer:
        reviewer.add_reviews(reviews)
    client.revoke_api_key(tenant, key.id)
    return len({(each.case, each.trial) for each in reviews})
