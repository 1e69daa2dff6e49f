"""Checks of the folder that a task worked in. The task makes it, names it in its `Output`, and removes it."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.redaction.environment import OUR_KEYS
from signaldb_harness.evaluators.base import BaseEvaluator, is_number, text, texts
from signaldb_harness.execution.steps import on_cancel
from signaldb_harness.values import PASSED, Described, Output, Score, failed

MAX_FILE_BYTES = 256 << 20
_LAST_LINES, _LONGEST_LINE = 40, 4096


def _inside(path: str) -> str:
    for parsed in (PurePosixPath(path), PureWindowsPath(path)):
        if parsed.anchor or ".." in parsed.parts or "\0" in path:
            raise BadData(f"the path {quoted(path)} leaves the workspace: give a relative one without `..`")
    return path


def _folder(output: Output) -> Path:
    if output.workspace is None:
        raise Described("the task named no workspace: return Output(..., workspace=folder)")
    if not (folder := Path(output.workspace).resolve()).is_dir():
        raise Described(f"the workspace {folder} is not a folder")
    return folder


def _found(output: Output, path: str) -> Path:
    folder = _folder(output)
    if not (found := (folder / path).resolve()).is_relative_to(folder):
        raise Described(f"{path} is a link that leaves the workspace")
    return found


class FileExists(BaseEvaluator):
    """Every path exists in the task's workspace."""

    name = "file_exists"

    def __init__(self, paths: str | Sequence[str], *, name: str | None = None) -> None:
        self._paths = [_inside(path) for path in texts(paths, self.name)]
        super().__init__(name)

    def evaluate(self, case: Case, output: Output) -> object:
        missing = [path for path in self._paths if not _found(output, path).exists()]
        return failed(f"The workspace lacks {', '.join(missing)}") if missing else PASSED


class FileContains(BaseEvaluator):
    """The file holds every term, as UTF-8 and in the same case."""

    name = "file_contains"

    def __init__(self, path: str, terms: str | Sequence[str], *, name: str | None = None) -> None:
        self._path, self._terms = _inside(text(path, self.name)), texts(terms, self.name)
        super().__init__(name)

    def evaluate(self, case: Case, output: Output) -> object:
        if not (file := _found(output, self._path)).is_file():
            return failed(f"The workspace has no file {self._path}")
        if file.stat().st_size > MAX_FILE_BYTES:
            return Score(error=f"{self._path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        content = file.read_text("utf-8", "replace")
        missing = [f'"{term}"' for term in self._terms if term not in content]
        return failed(f"{self._path} lacks {', '.join(missing)}") if missing else PASSED


class CommandSucceeds(BaseEvaluator):
    """The command exits 0 in the workspace. It has your privileges: this is no sandbox."""

    name = "command"

    def __init__(self, args: Sequence[str], *, timeout: float = 60, name: str | None = None) -> None:
        is_list = isinstance(args, list | tuple) and all(isinstance(a, str) and "\0" not in a for a in args)
        if not is_list or not args or not args[0].strip():
            raise BadData('command takes a list of arguments, such as ["pytest", "-q"]: no shell reads it')
        if not is_number(timeout) or timeout <= 0:
            raise BadData("`timeout` of command must be a number of seconds above 0")
        self._args, self.extra_seconds = list(args), timeout
        super().__init__(name)

    def evaluate(self, case: Case, output: Output) -> object:
        process = subprocess.Popen(
            self._args,
            cwd=_folder(output),
            env={name: value for name, value in os.environ.items() if name not in OUR_KEYS},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        lines: deque[bytes] = deque(maxlen=_LAST_LINES)
        reader = threading.Thread(target=_keep_last, args=(process.stdout, lines), daemon=True)
        try:
            on_cancel(lambda: end_group(process.pid))
            reader.start()
            ending = f"exited with {process.wait(self.extra_seconds)}"
        except subprocess.TimeoutExpired:
            ending = f"did not end within {self.extra_seconds:g} s"
        finally:
            on_cancel(None)
            end_group(process.pid)  # Also after a success: what it left running would outlive the run.
            process.wait()
        reader.join(1)
        if process.returncode == 0:
            return PASSED
        printed = b"".join(lines.copy()).decode(errors="replace").strip()
        return failed(f"{self._args[0]} {ending}" + (f":\n{printed}" if printed else ""))


def _keep_last(stream: IO[bytes], lines: deque[bytes]) -> None:
    """Whole lines only, since redaction would not know half a secret."""
    with stream:
        is_rest = False
        while piece := stream.readline(_LONGEST_LINE):
            is_cut = len(piece) == _LONGEST_LINE and not piece.endswith(b"\n")
            if not is_rest:
                lines.append(b"[a long line]\n" if is_cut else piece)
            is_rest = is_cut


def end_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(leader, signal.SIGKILL)
        else:
            os.kill(leader, signal.SIGTERM)
