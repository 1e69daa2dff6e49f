"""One conversation as GenAI spans. Its clock is simulated, so that two weeks take seconds."""

import inspect
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from signaldb_core import semconv
from signaldb_server.demo.agent import SupportAgent
from signaldb_server.demo.shop import ToolError

AGENT = "support-triage"

_T = TypeVar("_T")
# A model that the price table knows, so that the service can work out a cost.
_PROVIDER, _MODEL = "openai", "gpt-4o-mini"
_SYSTEM_PROMPT_TOKENS = 420
_CHARACTERS_PER_TOKEN = 4
_TOOL_MS = {"check_refund_policy": 900, "issue_refund": 320, "track_parcel": 240}


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a tool, and why the tool refused it if it did."""

    tool: str
    span: Span
    error: str | None = None


class Conversation:
    """Runs the agent on one message, and keeps what the evaluators need."""

    def __init__(
        self, tracer: Tracer, agent: SupportAgent, message: str, start_ns: int, dice: random.Random
    ) -> None:
        self._tracer, self._dice, self._context_tokens = tracer, dice, _SYSTEM_PROMPT_TOKENS
        self.now_ns, self._instructions = start_ns, agent.instructions
        self.calls: list[Call] = []
        self.span = tracer.start_span(
            f"invoke_agent {AGENT}",
            start_time=start_ns,
            attributes={
                semconv.OPERATION_NAME: "invoke_agent",
                semconv.AGENT_NAME: AGENT,
                semconv.AGENT_VERSION: agent.version,
                semconv.INPUT_MESSAGES: _messages("user", message),
            },
        )
        self.answer = agent.answer(message, self)
        self.span.set_attribute(semconv.OUTPUT_MESSAGES, _messages("assistant", self.answer))
        self.span.end(self._after(3))

    def chat(self, prompt: str, reply: str) -> str:
        attributes: dict[str, str | int] = {
            semconv.PROVIDER_NAME: _PROVIDER,
            semconv.REQUEST_MODEL: _MODEL,
            semconv.SYSTEM_INSTRUCTIONS: json.dumps([{"type": "text", "content": self._instructions}]),
            semconv.INPUT_TOKENS: self._context_tokens + _tokens(prompt),
            semconv.OUTPUT_TOKENS: _tokens(reply),
            semconv.INPUT_MESSAGES: _messages("user", prompt),
            semconv.OUTPUT_MESSAGES: _messages("assistant", reply),
        }
        span = self._step("chat", _MODEL, SpanKind.CLIENT, attributes)
        span.end(self._after(280 + 14 * _tokens(reply)))
        return reply

    def call(self, tool: Callable[[str], _T], argument: str) -> _T:
        name = tool.__name__
        arguments = json.dumps(inspect.signature(tool).bind(argument).arguments)
        attributes: dict[str, str | int] = {semconv.TOOL_NAME: name, semconv.TOOL_CALL_ARGUMENTS: arguments}
        span = self._step("execute_tool", name, SpanKind.INTERNAL, attributes)
        try:
            result = tool(argument)
        except ToolError as error:
            span.set_status(StatusCode.ERROR, str(error))
            self.calls.append(Call(name, span, str(error)))
            raise
        else:
            span.set_attribute("gen_ai.tool.call.result", str(result))
            self._context_tokens += _tokens(f"{name}{arguments}{result}")
            self.calls.append(Call(name, span))
            return result
        finally:
            span.end(self._after(_TOOL_MS.get(name, 60)))

    def _step(self, operation: str, subject: str, kind: SpanKind, attributes: dict[str, str | int]) -> Span:
        return self._tracer.start_span(
            f"{operation} {subject}",
            context=set_span_in_context(self.span),
            kind=kind,
            start_time=self._after(2),
            attributes={semconv.OPERATION_NAME: operation, **attributes},
        )

    def _after(self, typical_ms: float) -> int:
        self.now_ns += int(typical_ms * self._dice.lognormvariate(0, 0.25) * 1e6)
        return self.now_ns


def _tokens(text: str) -> int:
    return len(text) // _CHARACTERS_PER_TOKEN + 1


def _messages(role: str, text: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])
