"""What an error tells its user to do next."""

import re
from collections.abc import Mapping
from dataclasses import replace

from signaldb_core.errors import SignalDBError

INSTALL_LOCAL = "install signaldb-evals-cli[local]"
_LOCAL = "genai_prices google numpy openpyxl opentelemetry orjson pyarrow scipy zstandard"
# For each module that signaldb-evals-cli does not bring by itself.
_INSTALL = dict.fromkeys(_LOCAL.split(), f"{INSTALL_LOCAL}, as with `pip install './cli[local]'` in a clone")
_INSTALL |= {"grpc": "run `pip install grpcio`", "mcp": "run `pip install mcp`"}
_INSTALL |= {"openai": "run `pip install openai`"}

# An upload's flags, and the API's words for them.
UPLOAD_PARAMETERS = {
    f"--{name}": f"the parameter `{name.replace('-', '_')}`"
    for name in ("agent", "version", "set", "encoding", "case-column", "score-column", "system")
} | {
    "with --instance-ids FILE, under Instance ids": "under Instance ids",
    " (over HTTP, in the query)": " (in the query)",
}


def with_remedy(error: SignalDBError, remedy: str) -> SignalDBError:
    """An error of the same type whose message ends in this remedy, in place of any earlier one."""
    copy = type(error)(error.fault + remedy, details=error.details, retry_after=error.retry_after)
    copy.fault = error.fault
    return copy


def reworded(error: SignalDBError, terms: Mapping[str, str]) -> SignalDBError:
    """Readers of files advise in the CLI's terms. This puts another surface's own in their place."""
    pattern = re.compile("|".join(map(re.escape, sorted(terms, key=len, reverse=True))))

    def said(words: str) -> str:
        return pattern.sub(lambda found: terms[found[0]], words)

    details = [replace(each, reason=said(each.reason)) for each in error.details]
    return type(error)(said(str(error)), details=details, retry_after=error.retry_after)


def not_installed(error: ModuleNotFoundError) -> SignalDBError:
    remedy = _INSTALL.get((error.name or "").partition(".")[0], "install it")
    return SignalDBError(f"this needs the module {error.name}, which is not installed: {remedy}")
