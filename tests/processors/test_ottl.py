import hashlib
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.errors import TooLarge
from signaldb_core.text import CUT_MARK
from signaldb_ingest.otlp.records import Log, Origin
from signaldb_ingest.processors.ottl import runtime
from signaldb_ingest.processors.ottl.compiler import compile_statement
from signaldb_ingest.processors.ottl.differences import refuse_differences
from signaldb_ingest.processors.ottl.functions import CONVERTERS, EDITORS
from signaldb_ingest.processors.ottl.runtime import Budget, StatementFailure, Subject
from signaldb_ingest.processors.ottl.syntax import BadStatement
from support.quick_forms import examples

SENT = {"user": "Ana Größe", "n": 7, "on": True, "tags": ["a", 1]}


def run(*statements, attributes=SENT):
    ids = {"time_ns": 1, "trace_id": None, "span_id": None, "flags": 0, "event_name": ""}
    log = Log(**ids, body="id=12, id=345", attributes=dict(attributes))
    urls = {"resource_schema_url": "", "scope_schema_url": ""}
    origin = Origin(resource={"env": "ci"}, scope_name="s", scope_version="", scope_attributes={}, **urls)
    subject = Subject(log, origin, Budget())
    for text in statements:
        statement = compile_statement(text, "logs")
        if statement.applies(subject):
            statement.edit(subject)
    return log


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('Concat([attributes["n"], resource.attributes["env"], nil, true], "-")', "7-ci-<nil>-true"),
        ('String(attributes["tags"])', '["a",1]'),
        ('Int("9007199254740993")', 9007199254740993),
        ("Int(-2.9)", -2),
        ('Double("0.5")', 0.5),
        ('Len(attributes["user"])', 11),
        ("Len(attributes)", 4),
        ('SHA256(attributes["n"])', hashlib.sha256(b"7").hexdigest()),
        ('Substring(attributes["user"], 4, 5)', "Grö"),
        ('ToUpperCase(Truncate(attributes["user"], 3))', "ANA"),
        ("ToLowerCase(instrumentation_scope.name)", "s"),
        ("SEVERITY_NUMBER_WARN", 13),
        (r'"a\"b\\c\n\u00e9\u0000\d"', 'a"b\\c\né\ufffd\\d'),
        ('SHA256(attributes["missing"])', None),
        (
            "String([2.0, 0.5, 1e-6, 1.5e-7, 1e20, 1e21])",
            "[2,0.5,0.000001,1.5e-7,100000000000000000000,1e+21]",
        ),
        ('Concat([ToUpperCase("größe"), ToLowerCase("İΟΣ")], " ")', "GRÖßE iοσ"),
        ('[attributes["tags"], [Int("+5"), Int(true)]]', [["a", 1], [5, 1]]),
    ],
)
def test_values(expression, value):
    assert run(f'set(attributes["x"], {expression})').attributes == SENT | ({"x": value} if value else {})


@pytest.mark.parametrize(
    ("statement", "attributes"),
    [
        ('delete_key(attributes, "n")', {"user": "Ana Größe", "on": True, "tags": ["a", 1]}),
        ('delete_matching_keys(log.attributes, "s")', {"n": 7, "on": True}),
        ('keep_keys(attributes, "n", "on", "absent")', {"n": 7, "on": True}),
        ('keep_keys(attributes, ["n"])', {"n": 7}),
        ("truncate_all(attributes, 7)", SENT | {"user": "Ana Gr"}),
        ("limit(attributes, 1)", {"user": "Ana Größe"}),
        ('limit(attributes, 2, ["on"])', {"user": "Ana Größe", "on": True}),
        ('replace_all_patterns(attributes, "value", "ö.", "_")', SENT | {"user": "Ana Gr_e"}),
        (
            'replace_all_patterns(attributes, "key", "^(.).*", "$1")',
            dict(zip("unot", SENT.values(), strict=True)),
        ),
        ('replace_all_matches(attributes, "Ana Gr??e", "x")', SENT | {"user": "x"}),
        ('replace_match(attributes["user"], "A*", "x")', SENT | {"user": "x"}),
        ('replace_match(attributes["user"], "A.a*", "x")', SENT),
        ('replace_match(attributes["user"], "Ana", "x")', SENT),
        ('replace_pattern(attributes["n"], "7", "x")', SENT),
        ('replace_match(attributes["user"], "*", "$5 $0$$")', SENT | {"user": "$5 $0$$"}),
        ('replace_pattern(attributes["tags"], "a", "x")', SENT | {"tags": ["x", 1]}),
        ('replace_all_matches(attributes, "a", "x")', SENT | {"tags": ["x", 1]}),
    ],
)
def test_editors(statement, attributes):
    assert run(statement).attributes == attributes


@pytest.mark.parametrize(
    ("pattern", "replacement", "body"),
    [
        (r"id=(\\d)\d*", "$1x", "1x, 3x"),
        (r"id=(?P<n>\d+)|(,)", "${n}$$${2}", "12$$, 345$"),
        (r"\d*", "-", "-i-d-=-,- -i-d-=-"),
    ],
)
def test_replacements(pattern, replacement, body):
    assert run(f'replace_pattern(body, "{pattern}", "{replacement}")').body == body


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ('attributes["n"] == 7.0 and attributes["n"] >= 7 and not attributes["n"] < 7', True),
        ('attributes["on"] == 1 or attributes["n"] == "7" or attributes["n"] > "1"', False),
        ('attributes["x"] != "dev" and 0 != attributes["x"] and ToLowerCase(attributes["x"]) != "dev"', True),
        ('attributes["x"] == "a" or attributes["x"] != nil or attributes["x"] < 1 or nil >= ""', False),
        ('attributes["x"] == attributes["y"] and nil <= nil and nil >= nil and not nil < nil', True),
        ("false < true and 9007199254740993 == 9007199254740992.0", True),
        ("[1] == [1.0] or [1] == [true] or [1] <= [1] or [[1]] != [[1]]", False),
        ('IsMatch(2.0, "^2$") and not Len(attributes["x"]) > 0', True),
        ('attributes["x"] == nil and nil != attributes["n"]', True),
        ('IsMatch(attributes["x"], ".*") or IsString(attributes["n"])', False),
        ('IsMatch(body, "(?i)ID=3") and attributes["tags"] == ["a", 1]', True),
        ("true or false and false", True),
        ("(true or false) and false", False),
    ],
)
def test_conditions(condition, holds):
    assert (run(f'set(body, "hit") where {condition}').body == "hit") is holds


@pytest.mark.parametrize(
    ("statement", "column", "message"),
    [
        ("", 1, "ends too soon: expected a name"),
        ('set(body, "a"', 14, "expected `)` or `,`"),
        ('set(body, "a)', 11, "never closed"),
        ("set(body, 'a')", 11, "double quotes"),
        ("set(body, 1) wherex", 14, "`where`"),
        ("set(body, 1) where body = 1", 25, "`==`"),
        ("drop()", 1, "use one of set, replace_pattern"),
        ("set(body, Hash(body))", 11, "SHA256"),
        ("set(span.name, 1)", 5, "log.body"),
        ('set(attributes["a"]["b"], 1)', 21, "nested paths"),
        ("set(attributes, 1)", 5, "one value"),
        ('delete_key(body, "a")', 12, "resource.attributes"),
        ("set(body)", 1, "write set(target, value)"),
        ("limit(attributes, -1)", 19, "0 or more"),
        ("set(body, 1e999)", 11, "64 bits"),
        ('replace_pattern(body, "(?=a)", "")', 23, "no lookaround"),
        ('replace_pattern(body, "(\\pL{1000}){1}", "")', 23, "too large"),
        ('replace_pattern(body, "(a)", "$2")', 30, "no group $2"),
        ('replace_all_patterns(attributes, "keys", "a", "")', 34, '"key", "value"'),
        ("set(body, 1) where body", 20, "expected a condition"),
        ("set(body, 1) where " + "not " * 1000 + "true", 148, "nested 32 deep"),
        ("set(body, 1)" + " " * 4096, 4097, "4,096 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_statement_says_where_and_what_is_valid(statement, column, message):
    with pytest.raises(BadStatement, match=re.escape(message)) as caught:
        compile_statement(statement, "logs")
    assert caught.value.column == column


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("acct-[0-9]*", ["acct-1", "acct-12/b\n"], ["acct-x", "acct-", "an acct-1"]),
        ("{sk,pk}-*", ["sk-a", "pk-"], ["rk-a", "sk,pk-a"]),
        ("[!a-c][xé-]", ["dx", "ßé", "d-"], ["ax", "dy", "d"]),
        ("[^a][!^]", ["^a", "aa"], ["ba", "a^"]),
        ("{a{1,[2-3]},,b?},}", ["a1,}", "a3,}", ",}", "bé,}"], ["a4,}", "b,}"]),
        (r"\\[a\\]\\***", ["[a]*", "[a]*b"], ["a*", "[a]b"]),
        ("[internal]*", ["[internal] a", "n"], ["[x]"]),
    ],
)
def test_globs(glob, matching, others):
    statement = f'replace_all_matches(attributes, "{glob}", "hit")'
    refuse_differences(statement)
    after = run(statement, attributes={value: value for value in (*matching, *others)}).attributes
    assert [key for key, value in after.items() if value == "hit"] == matching


@pytest.mark.parametrize(
    ("statement", "message", "body"),
    [
        (r'replace_pattern(body, "\b\d+\b", "x")', r"write `\\b`", "id=x, id=x"),
        (r'replace_pattern(body, "\x3d.*", "")', r"write `\\x3d`", "id"),
        ('replace_pattern(body, "=(.)[0-9]*", "$1x")', "${1}", "id1x, id3x"),
        ('replace_pattern(body, "(?P<n>=.*)", "$n")', "${name}", "id$n"),
        ('replace_match(body, "[a-zA-Z]*", "x")', "one range", "id=12, id=345"),
        ('replace_match(body, "[z-a]", "x")', "backwards", "id=12, id=345"),
        ('replace_match(body, "{id*", "x")', "never closed", "id=12, id=345"),
        ("set(body, nil)", "delete_key", "id=12, id=345"),
        ("set(body, 010)", "leading zero", 10),
        ("set(body, Substring(body, 0, 0))", "1 or more", ""),
        ('limit(attributes, 1, ["a", "b"])', "less than", "id=12, id=345"),
    ],
)
def test_what_the_collector_reads_otherwise_is_refused_but_still_runs_if_stored(statement, message, body):
    with pytest.raises(BadStatement, match=re.escape(message)):
        refuse_differences(statement)
    assert run(statement).body == body


def test_lists_cannot_nest_without_end():
    with pytest.raises(StatementFailure, match="nested 24 deep"):
        run(*["set(body, [body])"] * 25)


def test_growth_and_time_are_bounded(monkeypatch):
    doubled = run(*['set(body, Concat([body, body], ""))'] * 40).body
    assert doubled.endswith(CUT_MARK) and 0 <= (1 << 20) - len(doubled.encode()) < 10
    swell = f'replace_all_patterns(attributes, "value", "", "{"x" * 4000}")'
    with pytest.raises(TooLarge, match="64 MiB"):
        run(swell, attributes=dict.fromkeys(map(str, range(100)), "y" * 300))
    monkeypatch.setattr(runtime, "MAX_CPU_SECONDS", 0)
    with pytest.raises(TooLarge, match="seconds"):
        run('replace_pattern(attributes["a"], "a*b|a", "")', attributes={"a": "a" * 10_000})


_LEAVES = ["body", "attributes", "log.severity_number", "nil", "true", "0", "2", "1e300", '"key"', '"(é)|"']
_LEAVES += ['"$1"', '"²"', *(f'attributes["{key}"]' for key in SENT)]


def _calls(names, arguments):
    return st.builds(
        lambda name, parts: f"{name}({', '.join(parts[: len(names[name].parameters.split())])})",
        st.sampled_from(list(names)),
        st.lists(arguments, min_size=4, max_size=4),
    )


_VALUES = st.recursive(
    st.sampled_from(_LEAVES), lambda inner: _calls(CONVERTERS, inner) | inner.map("[{}]".format), max_leaves=8
)


@settings(max_examples=examples(150))
@given(_calls(EDITORS, _VALUES), _VALUES, st.sampled_from(["==", "<"]), _VALUES)
def test_any_statement_runs_or_fails_cleanly_without_showing_a_value(call, left, sign, right):
    for statement in (call, f"set(body, {left})", f"set(body, 1) where {left} {sign} {right}"):
        with suppress(BadStatement):
            try:
                run(statement)
            except StatementFailure as failure:
                assert "Ana" not in str(failure) and "id=" not in str(failure)
            refuse_differences(statement)
