"""What marks a table as Ragas's, and what its metrics mean. It is read as a wide table."""

import re
from collections.abc import Collection

# A sample's fields, under today's names and those of Ragas 0.1.
SAMPLE_COLUMNS = frozenset(
    {"user_input", "response", "multi_responses", "reference", "rubrics", "reference_topics"}
    | {"retrieved_contexts", "reference_contexts", "retrieved_context_ids", "reference_context_ids"}
    | {"reference_tool_calls", "persona_name", "query_style", "query_length"}
    | {"question", "answer", "contexts", "ground_truth", "ground_truths"}
)

# Some metrics add a mode to their name, as in `factual_correctness(mode=f1)`.
_METRIC = re.compile(
    r"""(?:
        faithfulness(?:_with_hhem)? | (?:faithful|relevance)_rate | multi_modal_(?:faithfulness|relevance)
        | answer_(?:relevancy|correctness|similarity|accuracy) | factual_correctness | semantic_similarity
        | (?:llm_|non_llm_|id_based_)?context_(?:precision|recall)(?:_with(?:out)?_reference)?
        | context_(?:entity_recall|utilization|relevanc[ey]) | noise_sensitivity(?:_(?:ir)?relevant)?
        | nv_(?:accuracy|context_relevance) | (?:nv_)?response_groundedness | summary_score
        | agent_goal_accuracy | tool_call_(?:accuracy|f1) | topic_adherence | quoted_spans_alignment
        | (?:bleu|chrf|rouge|data_compare)_score | non_llm_string_similarity | string_present
        | llm_sql_equivalence_with_reference | sql_semantic_equivalence
        | domain_specific_rubrics | instance(?:_specific)?_rubrics | rubrics_score_with(?:out)?_reference
    )(?:\(mode=\w+\))?""",
    re.VERBOSE,
)
# Ragas has these too, but so does everyone else: they say nothing about who wrote a table.
_COMMON_METRICS = {"coherence", "conciseness", "correctness", "exact_match", "harmfulness", "maliciousness"}
_LOWER_IS_BETTER = ("noise_sensitivity", "harmfulness", "maliciousness")


def is_table(headings: Collection[str]) -> bool:
    """`headings` are in lower case. With only metrics of the user's own, the sample's fields tell."""
    if any(map(_METRIC.fullmatch, headings)):
        return True
    has_a_row_for_each_metric = any(name in headings for name in ("name", "metric", "evaluator"))
    fields = SAMPLE_COLUMNS.intersection(headings)
    return "user_input" in fields and 1 < len(fields) < len(headings) and not has_a_row_for_each_metric


def direction_of(heading: str) -> str | None:
    """None for a metric that is not Ragas's own."""
    if heading not in _COMMON_METRICS and not _METRIC.fullmatch(heading):
        return None
    return "lower" if heading.startswith(_LOWER_IS_BETTER) else "higher"
