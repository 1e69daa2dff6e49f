"""What Schemathesis must be told to send our requests and read our document."""

import schemathesis


@schemathesis.serializer("application/x-ndjson", "application/jsonl", "application/x-jsonlines")
def as_lines(_, value):
    return (
        value
        if isinstance(value, bytes)
        else getattr(value, "data", None) or str(value).encode(errors="replace")
    )


@schemathesis.hook
def before_load_schema(_, node):
    """It rewrites a tuple's `prefixItems` in an older form, which it then refuses."""
    if isinstance(node, dict) and (items := node.pop("prefixItems", None)):
        node["items"] = {"anyOf": items}
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        before_load_schema(_, child)
