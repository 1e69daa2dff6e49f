"""Reads OTLP exports, in protobuf and in JSON."""
