"""Query IR documents, written briefly."""


def document(*pipeline, source="logs", result="rows", **more):
    window = {"from": "now-1d", "to": "now+1h"}
    return {"irVersion": 9, "from": source, "range": window, "result": result, "pipeline": [*pipeline]} | more


def where(field, op, value=None):
    return {"where": {"field": field, "op": op} | ({} if value is None else {"value": value})}


def table(*pipeline, by=(), aggs=({"fn": "count", "as": "n"},), **more):
    return document(*pipeline, {"aggregate": {"by": [*by], "aggs": [*aggs]}}, result="table", **more)


def rows(tenant, asked, **headers):
    answer = tenant.http.post("/query", json=asked, headers=headers)
    assert answer.status_code == 200, answer.text
    return answer.json().get("rows", [])
