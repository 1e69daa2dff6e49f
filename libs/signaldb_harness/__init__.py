"""Runs an agent on test cases and judges its answers, on the client side."""

from signaldb_harness.case_files import load_cases, stored_cases
from signaldb_harness.cases import Case, Cases
from signaldb_harness.checks import (
    Contains,
    Exact,
    ExpectedError,
    JsonFields,
    NotContains,
    Regex,
    ToolsCalled,
)
from signaldb_harness.judge import Judge, Level
from signaldb_harness.models import ScriptedModel
from signaldb_harness.openai_model import OpenAIModel
from signaldb_harness.report import Report, Trial
from signaldb_harness.runner import Interrupted, run
from signaldb_harness.sending import send
from signaldb_harness.similarity import Similar
from signaldb_harness.steps import cancelled
from signaldb_harness.tools import tool
from signaldb_harness.values import SKIP, Output, Score, ToolCall
from signaldb_harness.workspace import CommandSucceeds, FileContains, FileExists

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
    "send",
    "stored_cases",
    "tool",
]
