"""Receives OTLP over gRPC and HTTP."""

from signaldb_acceptor.grpc_transport import grpc_server
from signaldb_acceptor.http_transport import http_app
from signaldb_acceptor.receiver import Receiver

__all__ = ["Receiver", "grpc_server", "http_app"]
