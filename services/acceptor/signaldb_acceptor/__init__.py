"""Receives OTLP over gRPC and HTTP."""

from signaldb_acceptor.acceptor import Acceptor

__all__ = ["Acceptor"]
