"""Runs an agent on test cases and judges its answers, on the client side."""

from signaldb_core.cases.case import Case
from signaldb_harness.case_files import load_cases, stored_cases
from signaldb_harness.cases import Cases
from signaldb_harness.evaluators.checks import (
    Contains,
    Exact,
    ExpectedError,
    JsonFields,
    NotContains,
    Regex,
    ToolsCalled,
)
from signaldb_harness.evaluators.judge import Judge, Level
from signaldb_harness.evaluators.similarity import Similar
from signaldb_harness.evaluators.workspace import CommandSucceeds, FileContains, FileExists
from signaldb_harness.execution.runner import Interrupted, run
from signaldb_harness.execution.steps import cancelled
from signaldb_harness.models.base import ScriptedModel
from signaldb_harness.models.openai_chat import OpenAIModel
from signaldb_harness.payloads import Payloads
from signaldb_harness.report import Report, Trial
from signaldb_harness.selection import select
from signaldb_harness.sending import send
from signaldb_harness.tools import tool
from signaldb_harness.values import SKIP, Output, Score, ToolCall

__all__ = [
    "SKIP",
    "Case",
    "Cases",
    "CommandSucceeds",
    "Contains",
    "Exact",
    "ExpectedError",
    "FileContains",
    "FileExists",
    "Interrupted",
    "JsonFields",
    "Judge",
    "Level",
    "NotContains",
    "OpenAIModel",
    "Output",
    "Payloads",
    "Regex",
    "Report",
    "Score",
    "ScriptedModel",
    "Similar",
    "ToolCall",
    "ToolsCalled",
    "Trial",
    "cancelled",
    "load_cases",
    "run",
    "select",
    "send",
    "stored_cases",
    "tool",
]
