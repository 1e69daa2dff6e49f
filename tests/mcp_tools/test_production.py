from support.production import result, spans, trace


def test_a_cut_list_goes_on_from_its_last_trace_and_its_ids_become_cases(tenant, agent):
    asked = [span for n in range(20) for span in spans(n, "Why? " * 100, "So. " * 100)]
    tenant.put([result(n, score=0.0) for n in range(20)], spans=asked)
    pages = [agent.call("list_scored_traces", failing=True, max_bytes=5000)]
    while cursor := pages[-1].get("next_cursor"):
        pages.append(agent.call("list_scored_traces", failing=True, max_bytes=5000, cursor=cursor))
    ids = [each["trace_id"] for page in pages for each in page["traces"]]
    assert (len(pages) > 2, ids) == (True, [*map(trace, range(19, -1, -1))])
    agent.call("create_eval_set", name="bad", agent="shop")
    assert agent.call("append_eval_cases_from_traces", name="bad", trace_ids=ids[:2])["added"] == 2
