"""The release gate, as a pure function of two runs and a policy."""

from signaldb_core.gate.decision import GateRun, gate

__all__ = ["GateRun", "gate"]
