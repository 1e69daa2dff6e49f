"""Stored sets for tests."""

from signaldb_core.cases.versions import case_digest, version_of_digests


def case(case_id, **fields):
    return {"id": case_id, "input": f"about {case_id}", **fields}


def create(tenant, cases=(), name="golden", **fields):
    answer = tenant.http.post("/eval-sets", json={"name": name, "agent": "triage", "cases": cases, **fields})
    assert answer.status_code == 201, answer.text
    return answer.json()


def replace(tenant, cases, name="golden", **fields):
    spec = {"name": name, "agent": "triage", "cases": cases, **fields}
    answer = tenant.http.put(f"/eval-sets/{name}", json=spec)
    assert answer.status_code == 200, answer.text
    return answer.json()


def ids(found):
    return [each["id"] for each in found["cases"]]


def as_key(key):
    return {"Authorization": f"Bearer {key}"}


def version_of(cases):
    return version_of_digests(map(case_digest, cases))
