"""The flags of `evals run`, and the task and models that they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_harness import OpenAIModel

_CODE = "MODULE:NAME"


def _flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


Task = Annotated[str | None, _flag("--task", _CODE, "A function of a case. MODULE may be a .py file.")]
Evaluators = Annotated[
    str | None, _flag("--evaluators", _CODE, "An evaluator, a list of them, or a function that makes them.")
]
Agent = Annotated[str | None, _flag("--agent", "NAME", "By default the set's agent, else the task's name.")]
Version = Annotated[str, _flag("--version", "TEXT", "The agent's version, such as a commit.")]
Set = Annotated[str | None, _flag("--set", "NAME", "The eval set's name. By default from CASES.")]
RunId = Annotated[str | None, _flag("--run-id", "ID", "By default a new UUID.")]
Repeat = Annotated[int, _flag("--repeat", "N", "Trials of each case.")]
Concurrency = Annotated[int, _flag("--concurrency", "N", "Trials at once.")]
Timeout = Annotated[
    float | None, _flag("--timeout", "SECONDS", "For each attempt and each evaluator. By default none.")
]
Retries = Annotated[int, _flag("--retries", "N", "Further attempts after the task raises or times out.")]
Isolation = Annotated[
    Literal["thread", "process"],
    _flag("--isolation", None, "In a process, a task that hangs is really ended."),
]
Out = Annotated[Path | None, _flag("--out", "FILE", "The results, as JSONL. By default in eval-results/.")]
OnlyUnresolved = Annotated[
    Path | None, _flag("--only-unresolved", "FILE", "Leave out the cases that passed in these results.")
]
Model = Annotated[str | None, _flag("--model", "NAME", "Make this model the task, instead of --task.")]
Provider = Annotated[
    str | None,
    _flag("--provider", "NAME", "Of --model: openai (the default), gemini, deepseek or anthropic."),
]
BaseUrl = Annotated[str | None, _flag("--base-url", "URL", "Of --model: any OpenAI-compatible endpoint.")]
SystemPrompt = Annotated[Path | None, _flag("--system-prompt", "FILE", "Sent to --model before each input.")]
JudgeModel = Annotated[str | None, _flag("--judge-model", "NAME", "For the cases that declare a judge.")]
JudgeProvider = Annotated[str | None, _flag("--judge-provider", "NAME", "As --provider, for the judge.")]
JudgeBaseUrl = Annotated[str | None, _flag("--judge-base-url", "URL", "As --base-url, for the judge.")]
Embedder = Annotated[
    str | None, _flag("--embedder", _CODE, "A function from text to a vector. By default words are compared.")
]
Record = Annotated[Path | None, _flag("--record", "FILE", "Record the agent's tool calls.")]
Replay = Annotated[Path | None, _flag("--replay", "FILE", "Answer its tool calls from a recording.")]
RedactFields = Annotated[
    list[str] | None, _flag("--redact-field", "NAME", "Also redact this field's values. Repeatable.")
]
NoRedact = Annotated[bool, _flag("--no-redact", None, "Keep secrets and personal data in the results.")]
NoUpload = Annotated[bool, _flag("--no-upload", None, "Only save the results, even with a server.")]
Trace = Annotated[
    bool | None, _flag("--trace/--no-trace", None, "Keep spans for a server. By default when uploading.")
]
OtlpUrl = Annotated[
    str | None,
    _flag("--otlp-url", "URL", "For spans; by default --url, with 4318 for 3000. [env: SIGNALDB_OTLP_URL]"),
]


def task_of(
    task: str | None,
    model: str | None,
    provider: str | None,
    base_url: str | None,
    system_prompt: Path | None,
    timeout: float | None,
) -> "str | OpenAIModel":
    from signaldb_harness.case_files import read_text

    if (task is None) == (model is None):
        raise BadData("give either --task or --model")
    if system_prompt and model is None:
        raise BadData("--system-prompt needs --model")
    system = read_text(system_prompt, None).decode() if system_prompt else None
    patience = {"timeout": timeout} if timeout else {}
    return model_of("", model, provider, base_url, system=system, **patience) or task or ""


def model_of(
    prefix: str, model: str | None, provider: str | None, base_url: str | None, **settings: Any
) -> "OpenAIModel | None":
    from signaldb_harness import OpenAIModel

    if model is not None:
        return OpenAIModel(model, provider=provider, base_url=base_url, **settings)
    if provider is not None or base_url is not None:
        raise BadData(f"--{prefix}provider and --{prefix}base-url need --{prefix}model")
    return None


def embedder_of(target: str | None) -> Any:
    from signaldb_harness.execution import targets

    if target is None:
        return None
    if not callable(found := targets.load(target)):
        raise BadData(f"{target} is not a function from text to a vector")
    return found
