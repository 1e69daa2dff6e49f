"""OTLP's protobuf messages, redeclared for reading one record at a time.

Text is declared as bytes, so that invalid UTF-8 can be mended instead of failing the export, and the
syntax is proto2, so that a score of 0 differs from no score.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

_Field = descriptor_pb2.FieldDescriptorProto
_RETYPED: dict[int, Any] = {_Field.TYPE_STRING: _Field.TYPE_BYTES, _Field.TYPE_ENUM: _Field.TYPE_INT32}
_UNREAD = ("dropped_", "entity_refs", "key_strindex", "string_value_strindex")


def _redeclare() -> FileDescriptor:
    file = descriptor_pb2.FileDescriptorProto(name="otlp.proto", package="otlp", syntax="proto2")
    waiting: list[Descriptor] = [m.DESCRIPTOR for m in (LogRecord, Span, Resource, InstrumentationScope)]
    # Resources and scopes number their fields alike, for every signal.
    level = file.message_type.add(name="Level")
    for number, name in enumerate(("header", "items", "schema_url"), 1):
        label = _Field.LABEL_REPEATED if name == "items" else _Field.LABEL_OPTIONAL
        level.field.add(name=name, number=number, label=label, type=_Field.TYPE_BYTES)
    for source in waiting:
        message = file.message_type.add(name=source.name)
        for field in source.fields:
            if field.name.startswith(_UNREAD):
                continue
            copy = message.field.add(name=field.name, number=field.number)
            copy.label = _Field.LABEL_REPEATED if field.is_repeated else _Field.LABEL_OPTIONAL
            copy.type = _RETYPED.get(field.type, field.type)
            if field.message_type:
                copy.type_name = f".otlp.{field.message_type.name}"
                if field.message_type not in waiting:
                    waiting.append(field.message_type)
    return descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())


# Message classes by name.
MESSAGES: dict[str, Any] = {
    name: message_factory.GetMessageClass(descriptor)
    for name, descriptor in _redeclare().message_types_by_name.items()
}
