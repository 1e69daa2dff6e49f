"""The flags of `evals run`, and the task and models that they name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_harness import Cases, OpenAIModel

CODE, STORE = "MODULE:NAME", "DIR|s3://BUCKET/PREFIX"
_OF_THE_MODEL = ("model", "provider", "base_url", "system_prompt")

Embedder = Annotated[
    str | None,
    typer.Option(metavar=CODE, help="A function from text to a vector. By default words are compared."),
]
OtlpUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="For spans; by default --url, with 4318 for 3000. [env: SIGNALDB_OTLP_URL]"
    ),
]


@dataclass(frozen=True)
class RunFlags:
    """The flags that go to the harness's `run` as they are."""

    agent: str | None = flag("NAME", "By default the set's agent, else the task's name.")
    version: str = flag("TEXT", "The agent's version, such as a commit.", default="dev")
    set: str | None = flag("NAME", "The eval set's name. By default from CASES.")
    run_id: str | None = flag("ID", "By default a new UUID.")
    repeat: int = flag("N", "Trials of each case.", default=1)
    concurrency: int = flag("N", "Trials at once.", default=1)
    timeout: float | None = flag("SECONDS", "For each attempt and each evaluator. By default none.")
    retries: int = flag("N", "Further attempts after the task raises or times out.", default=0)
    isolation: Literal["thread", "process"] = flag(
        None, "In a process, a task that hangs is really ended.", default="thread"
    )
    out: Path | None = flag("FILE", "The results, as JSONL. By default in eval-results/.")


@dataclass(frozen=True)
class SubsetFlags:
    """The flags that leave some cases out, and so make a subset run."""

    case: list[str] | None = flag("ID", "Run only this case. Repeatable.")
    tag: list[str] | None = flag("NAME", "Run only the cases with this tag or category. Repeatable.")
    sample: int | None = flag("N", "Run only so many cases, drawn at random.", min=1)
    seed: int | None = flag("N", "Of --sample; by default 0. A seed always draws the same cases.")
    only_unresolved: Path | None = flag("FILE", "Leave out the cases that passed in these results.")

    def of(self, cases: "Cases", source: str) -> "Cases":
        from signaldb_core.records.names import composed
        from signaldb_harness import select
        from signaldb_harness.report import outcomes_in

        if self.seed is not None and self.sample is None:
            raise BadData("--seed needs --sample")
        if self.case or self.tag or self.sample:
            ids, tags = self.case or (), self.tag or ()
            cases = select(cases, ids=ids, tags=tags, sample=self.sample, seed=self.seed or 0)
        if self.only_unresolved is None:
            return cases
        resolved = outcomes_in(self.only_unresolved)
        if not cases.case_subset and not any(composed(case.id) in resolved for case in cases):
            raise BadData(f"{self.only_unresolved} has no result for any case of {source}")
        left = [case.id for case in cases if not resolved.get(composed(case.id))]
        return cases.only(left, "--only-unresolved")


@dataclass(frozen=True)
class RerunFlags:
    """Whether and how a gate's flipped cases are run again."""

    no_confirm: bool = switch("--no-confirm", "With --gate, do not run the flipped cases again.")
    baseline_task: str | None = flag(CODE, "The baseline's agent, for reruns where there is no history.")

    def check(self, *, gates: bool) -> None:
        if self.baseline_task is None:
            return
        if self.no_confirm or not gates:
            raise BadData("--baseline-task is for reruns, so it needs --gate and not --no-confirm")
        from signaldb_harness.execution.runner import check_elsewhere

        check_elsewhere(self.baseline_task)


@dataclass(frozen=True)
class ModelFlags:
    """The language models of a run: one that is the task, and one that judges."""

    model: str | None = flag("NAME", "Make this model the task, instead of --task.")
    provider: str | None = flag("NAME", "Of --model: openai (the default), gemini, deepseek or anthropic.")
    base_url: str | None = flag("URL", "Of --model: any OpenAI-compatible endpoint.")
    system_prompt: Path | None = flag("FILE", "Sent to --model before each input.")
    judge_model: str | None = flag("NAME", "For the cases that declare a judge.")
    judge_provider: str | None = flag("NAME", "As --provider, for the judge.")
    judge_base_url: str | None = flag("URL", "As --base-url, for the judge.")

    def target(self, named: str | None, timeout: float | None, params: Mapping[str, str]) -> dict[str, Any]:
        """The `task` and `params` of the harness's `run`. A model is given its parameters here."""
        from signaldb_harness.case_files import read_text
        from signaldb_harness.execution.params import Untyped

        own = replace(self, **self._own_params(params)) if named is None else self
        if (named is None) == (own.model is None):
            raise BadData("give either --task or --model")
        if own.system_prompt and own.model is None:
            raise BadData("--system-prompt needs --model")
        system = read_text(own.system_prompt, None).decode() if own.system_prompt else None
        settings = ({"timeout": timeout} if timeout else {}) | (_request(params) if named is None else {})
        if model := model_of("", own.model, own.provider, own.base_url, system=system, **settings):
            return {"task": model, "params": {}}
        return {"task": named, "params": {name: Untyped(text) for name, text in params.items()}}

    def _own_params(self, params: Mapping[str, str]) -> dict[str, Any]:
        """Those that stand for one of these flags."""
        found = {name: params[name] for name in _OF_THE_MODEL if name in params}
        for name in found:
            if getattr(self, name) is not None:
                raise BadData(f"{name} is given both as a parameter and as --{name.replace('_', '-')}")
        return {name: Path(text) if name == "system_prompt" else text for name, text in found.items()}

    def judge(self) -> "OpenAIModel | None":
        return model_of("judge-", self.judge_model, self.judge_provider, self.judge_base_url)


def _request(params: Mapping[str, str]) -> dict[str, Any]:
    """A model's other parameters go into each request, also those that only its provider knows."""
    from signaldb_core.semconv import SAMPLING
    from signaldb_harness.execution.params import typed

    for name in sorted(params.keys() & {"messages", "stream", "system"}):
        raise BadData(f"{name} cannot be a model's parameter: for a prompt, use system_prompt=FILE")
    body = {name: typed(name, text) for name, text in params.items() if name not in _OF_THE_MODEL}
    known = {
        name: typed(name, params[name], "int" if name == "max_tokens" else "float")
        for name in SAMPLING
        if name in params
    }
    rest = {name: value for name, value in body.items() if name not in known}
    return known | ({"extra_body": rest} if rest else {})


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
