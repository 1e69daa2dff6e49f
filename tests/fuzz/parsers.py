"""Each parser that we wrote, as a function of bytes that raises only if the parser is at fault."""

import io
import json
import re
import tempfile
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import UUID

from signaldb_cli.checks import fail_if
from signaldb_core.access import DatasetKey
from signaldb_core.errors import BadData, CannotStart, Invalid, SignalDBError, TooLarge
from signaldb_core.files import eval_sets
from signaldb_core.files.instance_ids import read_instance_ids
from signaldb_core.files.options import UPLOAD_LIMITS, ReadOptions
from signaldb_core.files.reading import read_results
from signaldb_core.gate.policy import read_policy
from signaldb_core.models.eval_sets import NewCases
from signaldb_core.models.processors import ProcessorSpec
from signaldb_core.models.query import read_query
from signaldb_core.models.webhooks import NewWebhook
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_ingest import codec
from signaldb_ingest.otlp.export import MIN_COLUMNAR_RECORDS, read_export
from signaldb_ingest.processors.chain import Chain, Processing
from signaldb_ingest.processors.ottl.differences import refuse_differences
from signaldb_ingest.processors.ottl.syntax import BadStatement
from signaldb_query.operations.queries import _LAYOUT
from signaldb_store import Store
from signaldb_writer.wal.log import Wal
from signaldb_writer.wal.segment import WalIdentity, segment_path
from signaldb_writer.webhooks.addresses import AllowedHost
from signaldb_writer.webhooks.exchange import NoAnswer, Poster
from support import otlp, queries
from support.batches import make_batch, new_caller
from support.files import xlsx
from support.scenario import agent_spans
from support.scored import gate_files
from support.webhooks import StubNetwork

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/samples"
REFUSALS = (BadData, Invalid, TooLarge)
LOG = WalIdentity(UUID(int=1), UUID(int=2))
PAYLOADS = [b"first", b"\xffWLR" * 8, b"third"]
SEGMENT = LOG.header(1) + b"".join(LOG.frame(n, p) + p + LOG.mark(n) for n, p in enumerate(PAYLOADS, 1))
TABLE = b'case_id,name,score,label,explanation,trial\r\na,Tone,1,pass,"x, ""y""",1\r\nb,Tone,0.2,,,2\r\n'


def _export(body, signal, is_json, processing=None):
    with suppress(*REFUSALS):
        read = read_export(
            body,
            signal=signal,
            is_json=is_json,
            dataset_key=DatasetKey(1, 1),
            arrived_ns=1,
            processing=processing,
        )
        logged = codec.decode(codec.encode(read.batch))
        for table in (logged.results, logged.logs, logged.spans, logged.origins):
            table.validate(full=True)
        assert logged.rows == read.batch.rows


def otlp_protobuf(data):
    for signal in ("logs", "traces", "metrics"):
        _export(data, signal, False)
        if zlib.crc32(data) % 4 == 0:  # Exports add up, and a long one takes the columnar path.
            _export(data * (MIN_COLUMNAR_RECORDS if len(data) < 2000 else 4), signal, False)


def otlp_json(data):
    for signal in ("logs", "traces", "metrics"):
        _export(data, signal, True)


def results_file(data):
    wide = ReadOptions(case_column="case_id", score_columns=("score",))
    for options in (None, wide):
        try:
            file = read_results(data, options, limits=UPLOAD_LIMITS)
        except REFUSALS:
            continue
        file.results.validate(full=True)
        ScoredRun.alone(file.results).figures().model_dump_json()


@cache
def _workbook_parts():
    book = xlsx(["case_id", "name", "score"], ["a", "Tone", 0.5], ["b", None, True], edit=_merge)
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "theme" not in name}


def _merge(book):
    book.worksheets[0].merge_cells("B2:B3")


def workbook(data):
    """The bytes are a part's name and its XML, since a changed archive fails its checksum at once."""
    name, _, xml = data.partition(b"\n")
    book = io.BytesIO()
    with zipfile.ZipFile(book, "w") as archive:
        for each, part in _workbook_parts().items():
            archive.writestr(each, xml if each.encode() == name else part)
    results_file(book.getvalue())


def instance_ids(data):
    with suppress(BadData):
        ids = read_instance_ids(data.decode(errors="replace"))
        results_file(json.dumps({"resolved": ids[:1], "instance_ids": ids}).encode())


def eval_set_file(data):
    with suppress(*REFUSALS):
        cases = eval_sets.read_cases(data)
        assert not cases or eval_sets.read_cases(b"".join(eval_sets.write_cases(cases))) == cases
    for name in ("set.json", "set.yaml", "set.csv"):
        with suppress(*REFUSALS):
            fields = eval_sets.read_set_file(data, name)
            eval_sets.checked(NewCases, {"cases": fields.get("cases")}).model_dump_json()


def policy(data):
    with suppress(*REFUSALS):
        read, run = read_policy(data), RunData.of_file("run", read_results(TABLE).results)
        gate_files(run, run, read).model_dump_json()


def condition(data):
    with suppress(BadData):
        parsed = fail_if.parse(data.decode(errors="surrogateescape"))
        assert fail_if.parse(parsed.written) == parsed


def webhook_address(data):
    """As a URL and as an allowed host. The stub network has no port to connect to."""
    text, allowed = data.decode(errors="replace"), []
    with suppress(ValueError):
        allowed.append(AllowedHost.parse(text))
    try:
        url = NewWebhook(name="a", url=text).url
    except ValueError:
        url = "http://10.0.0.1/"
    with suppress(NoAnswer):
        Poster(allowed, network=StubNetwork().network).post(url, {}, b"")


def ottl(data):
    for signal, body in (("logs", otlp.logs(_LOG)), ("traces", otlp.traces(_SPAN))):
        spec = ProcessorSpec.model_construct(
            name="p", signal=signal, statements=[data.decode(errors="replace")]
        )
        with suppress(BadStatement):
            _export(body.SerializeToString(), signal, False, Processing(Chain([spec])))
            refuse_differences(spec.statements[0])


_VALUES = {"user": "Ana Größe", "n": 7, "ratio": 0.5, "on": True, "list": ["a", 1], "map": {"k": "v"}}
_LOG, _SPAN = otlp.result(_VALUES), otlp.span(_VALUES)


@cache
def _store():
    folder = tempfile.TemporaryDirectory()
    store = Store.open(data_dir=Path(folder.name), database_url=None)
    dataset_key = new_caller(store)[1].dataset_key
    results = [{"run_id": "r", "case_id": "c", "name": "Tone", "score": 1.0}]
    store.commits.commit(
        [make_batch(dataset_key, results, spans=agent_spans("a" * 32, 10**18, ["lookup"]))], None
    )
    return store, dataset_key, folder


def query_document(data):
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return
    store, dataset_key, _ = _store()
    try:
        store.queries.run(dataset_key, read_query(document), _LAYOUT, 10**18).model_dump_json()
    except SignalDBError as error:
        if error.status >= 500:
            raise


def wal_segment(data):
    """A log that opens gives only what was written, in order, and takes more."""
    with tempfile.TemporaryDirectory() as folder:
        segment_path(Path(folder), 1).write_bytes(data)
        try:
            wal = Wal.open(Path(folder), LOG.store_id, lambda _: 0)
        except CannotStart:
            assert segment_path(Path(folder), 1).read_bytes() == data
            return
        try:
            kept = wal.last_sequence
            wal.append([b"next"])
            assert [payload for _, payload in wal.records(0, wal.last_sequence)] == [
                *PAYLOADS[:kept],
                b"next",
            ]
        finally:
            wal.close()


def _samples(*patterns):
    paths = (path for pattern in patterns for path in sorted(SAMPLES.glob(pattern)))
    return [path.read_bytes() for path in paths if path.name not in ("expected.json", "requests.json")]


def _in_file(path, pattern):
    return [found.encode() for found in re.findall(pattern, (ROOT / path).read_text())]


def _json_exports():
    converted = []
    for signal, empty in (("logs", otlp.logs()), ("traces", otlp.traces())):
        converted += (otlp.as_json(empty.FromString(body)) for body in _samples(f"otlp/*/*.{signal}.pb"))
    return converted + _samples("otlp/*/*.json")


def _documents():
    score = "gen_ai.evaluation.score.value"
    means = [{"fn": "avg", "of": score, "as": "mean"}, {"fn": "count", "as": "n"}]
    filters = [("name", "regex", "^a.*"), ("name", "in", ["a", "b"]), ("duration", "gt", 1), ("x", "exists")]
    made = [
        queries.table(queries.where(score, "between", [0, 1]), by=["gen_ai.evaluation.name"], aggs=means),
        *(queries.document(queries.where(*each), {"limit": 5}, source="traces") for each in filters),
    ]
    return [json.dumps(each).encode() for each in made] + _in_file(
        "docs/query-ir.md", r"(?s)```json\n(.*?)```"
    )


_CASE = b'{"id": "a", "input": "hi", "reference": "yes", "expected_tools": ["x"], "tags": ["t"]}'
_ROW = b'{"case_id": "a", "name": "Tone", "score": 1, "label": "pass", "trial": 1, "cost_usd": 0.5}\n'
_POLICY = b'{"evaluators": {"Tone": {"pass_threshold": 0.5, "pass_labels": ["ok"]}}}'

# Each parser, and what makes its first inputs.
SEEDS = {
    otlp_protobuf: lambda: _samples("otlp/*/*.pb"),
    otlp_json: _json_exports,
    results_file: lambda: [
        TABLE,
        _ROW,
        *_samples("files/**/*.*", "faults/deepeval-*", "faults/lmeval-*", "faults/wide-*"),
    ],
    workbook: lambda: [name.encode() + b"\n" + part for name, part in _workbook_parts().items()],
    instance_ids: lambda: [b"a\nb\n", b"repo,instance_id\nx,a\n", b'["a"]', b'{"instance_id": "a"}\n'],
    eval_set_file: lambda: [_CASE, b'{"cases": [%s]}' % _CASE, b"cases:\n- &a {id: a, input: hi}\n- <<: *a"],
    policy: lambda: [_POLICY, *_in_file("docs/gate.md", r"(?s)```toml\n(.*?)```")],
    condition: lambda: [b"Correctness.pass_rate < 0.9", b"a.b.mean>=-1e3"],
    ottl: lambda: _in_file("tests/processors/test_ottl.py", r"'(\w+\(.*\)[^']*)'"),
    webhook_address: lambda: [b"https://a.test:8/b?c=d", b"http://[::1]/", b"*.a.test:80", b"10.0.0.0/8"],
    query_document: _documents,
    wal_segment: lambda: [SEGMENT],
}
