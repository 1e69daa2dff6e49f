"""Simulated reviews. No person gave them: they follow from the facts that each case's answer must hold."""

from collections.abc import Sequence

from signaldb_client import Client
from signaldb_core.models.reviews import NewReview
from signaldb_server.demo.cases import DemoCase
from signaldb_server.demo.evaluators import DOUBTED_SCORE

REVIEWER, EVALUATOR = "simulated reviewer", "Correctness"
# Of the judge's fails. The rest are left, so that there is still something to find.
_CORRECTED, _CONFIRMED = 1, 3


def simulate_reviews(client: Client, api_url: str, run_id: str, cases: Sequence[DemoCase]) -> int:
    """Review a few of the run's failures under a key of their own, and return how many."""
    facts, wrong, right = {case.id: case.facts for case in cases}, list[str](), list[str]()
    for row in client.cases(run_id, only="failing", evaluator=EVALUATOR, limit=len(cases)).cases:
        # The judge's score is the share of the facts, except where it merely doubts an answer.
        is_doubted = row.cells[EVALUATOR].mean == DOUBTED_SCORE
        (wrong if is_doubted else right).append(row.case_id)
    reviews = []
    for case_id in [*wrong[:_CORRECTED], *right[:_CONFIRMED]]:
        if not (shown := client.case(run_id, case_id).candidate) or not shown.output:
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
    return len(reviews)
