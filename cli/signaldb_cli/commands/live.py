"""`evals live`: a few cases on a provider's model, from this machine."""

import getpass
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from signaldb_cli import output, views
from signaldb_cli.commands.harness import cases_named
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.options import flag, switch
from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_core.models import live as models
from signaldb_core.models.live import Credentials

commands = typer.Typer()

_T = TypeVar("_T")
_CASES = "A JSONL or JSON file, or set:NAME for a stored eval set. By default three easy questions."


@commands.command()
def live(
    ctx: typer.Context,
    source: Annotated[str | None, typer.Argument(metavar="[CASES]", help=_CASES)] = None,
    provider: str | None = flag("NAME", "openai (the default), gemini, deepseek or anthropic."),
    base_url: str | None = flag("URL", "Any OpenAI-compatible endpoint."),
    model: str | None = flag("NAME", "By default you pick one from the provider's list."),
    list_models: bool = switch("--list-models", "Only list the provider's models."),
    ask: str | None = flag("TEXT", "One typed case, instead of CASES."),
    expect: list[str] | None = flag("TEXT", "What the answer to --ask must contain. Repeatable."),
    system_prompt: Path | None = flag("FILE", "Sent before each input."),
    max_tokens: int = flag("N", "For each answer.", default=models.DEFAULT_TOKENS),
    timeout: float = flag("SECONDS", "For all calls together.", default=models.LIVE_SECONDS),
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Try a model on up to ten cases, with a key from the environment or a prompt."""
    from signaldb_harness.case_files import read_text
    from signaldb_harness.live import checking

    if (ask is not None and source is not None) or (expect and ask is None):
        raise BadData("give either CASES, or --ask with any --expect")
    if not 0 < timeout <= 3600:
        raise BadData("--timeout must be above 0, and at most 3,600 seconds")
    cases: Sequence[Case] = [
        Case(given, {"must_contain": term}, id=str(number))
        for number, (given, term) in enumerate(models.FIRST_CASES.items(), 1)
    ]
    if source is not None:
        cases = list(cases_named(ctx, source, encoding))
    elif ask is not None:
        cases = [Case(ask, {"must_contain": expect} if expect else None, id="1")]
    system = read_text(system_prompt, None).decode() if system_prompt else None
    keyed = _Keyed(provider, base_url)
    if list_models:
        output.show(
            models.ModelList(models=keyed.call(checking.list_models)), views.live.show_models, as_json
        )
        return
    request = models.LiveRequest(
        model=_picked(keyed.call(checking.list_models)) if model is None else model,
        cases=cases[: models.MAX_LIVE_CASES],
        system=system,
        max_tokens=max_tokens,
        seconds=timeout,
    )
    found = keyed.call(lambda credentials: checking.check(credentials, request))
    found.left_out = len(cases) - len(request.cases)
    output.show(found, views.live.show_check, as_json)
    if all(each.outcome == "error" for each in found.cases):
        raise BadData("the model answered no case")


class _Keyed:
    """Finds the key. It is never an argument, which the shell's history and other users could read."""

    def __init__(self, provider: str | None, base_url: str | None) -> None:
        from signaldb_harness.models.openai_chat import endpoint

        self._url, self._variable = endpoint(provider, base_url)
        self._key = os.environ.get(self._variable, "").strip()
        # An endpoint of one's own may need none.
        if not self._key and (provider or not base_url):
            self._ask()

    def call(self, work: Callable[[Credentials], _T]) -> _T:
        from signaldb_harness.live.provider import KeyRefused

        try:
            return work(Credentials(self._url, self._key))
        except KeyRefused:
            if self._key:
                raise
        self._ask()
        return work(Credentials(self._url, self._key))

    def _ask(self) -> None:
        if sys.stdin.isatty():
            try:
                self._key = getpass.getpass(f"Key for {self._url} (not shown, not stored): ").strip()
            except EOFError:
                raise typer.Abort from None
        if not self._key:
            raise BadData(f"no key for {self._url}: set {self._variable}, or type it at a terminal's prompt")


def _picked(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    if not names or not sys.stdin.isatty():
        raise BadData("name a model with --model" + "; --list-models shows them" * bool(names))
    for number, name in enumerate(names, 1):
        output.note(f"{number:>4}  {name}")
    choices = {name: name for name in names} | {str(at): name for at, name in enumerate(names, 1)}
    while (said := typer.prompt("Model", err=True).strip()) not in choices:
        output.note(f"Give a number from 1 to {len(names)}, or one of the names.")
    return choices[said]
