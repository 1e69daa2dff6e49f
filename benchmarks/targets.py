"""Prints each figure beside its target, and gives the exit code."""

import statistics
import time
from collections.abc import Callable


class Targets:
    def __init__(self) -> None:
        self._missed = False

    def at_least(self, what: str, figure: float, target: float, unit: str = "x") -> None:
        self._show(what, figure, unit, f"at least {target:,g}", figure >= target)

    def at_most(self, what: str, figure: float, target: float, unit: str = "x") -> None:
        self._show(what, figure, unit, f"at most {target:,g}", figure <= target)

    def memory(self, what: str, size: int, mib: int) -> None:
        self.at_most(what, size / 2**20, mib, " MiB")

    @property
    def exit_code(self) -> int:
        return int(self._missed)

    def _show(self, what: str, figure: float, unit: str, target: str, met: bool) -> None:
        self._missed |= not met
        shown = f"{figure:,.0f}" if figure >= 100 else f"{figure:.2f}"
        print(f"  {'met   ' if met else 'MISSED'} {what}: {shown}{unit} ({target})", flush=True)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], rounds: int = 15) -> float:
    return statistics.median(seconds(work) for _ in range(rounds))


def in_turns(*works: Callable[[], object], rounds: int = 31) -> list[float]:
    """Each one's median seconds. They take turns, so that a busy spell slows all alike."""
    return [
        statistics.median(own)
        for own in zip(*(list(map(seconds, works)) for _ in range(rounds)), strict=True)
    ]
