"""Places in S3, or in any store that speaks its protocol. The usual `AWS_*` settings say how to get there."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from signaldb_core.errors import BadData, NotFound, Unavailable

_URL = re.compile(r"s3://([A-Za-z0-9][A-Za-z0-9._-]{1,254})(?:/([^?]*))?", re.IGNORECASE)
_ANY_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_CONNECT_SECONDS, _REQUEST_SECONDS = 10, 60


def is_url(place: str | os.PathLike[str]) -> bool:
    """Also for another scheme than `s3`, which `Location` refuses: it is no folder's name."""
    return bool(_ANY_URL.match(os.fspath(place)))


class Location:
    """An object, or a prefix of objects, in a bucket that exists."""

    def __init__(self, url: str, *, needs_key: bool = False) -> None:
        # Without the URL, which may hold a secret.
        if not (found := _URL.fullmatch(url)):
            raise BadData(
                "a URL must be like s3://BUCKET/KEY. Keys, region and endpoint come from AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL"
            )
        bucket, key = found[1], found[2] or ""
        if needs_key and (not key or key.endswith("/")):
            raise BadData(f"{url} names no object: write s3://BUCKET/KEY")
        if key and {"", ".", ".."} & set(key.removesuffix("/").split("/")):
            raise BadData(f"{url} has an empty part, `.` or `..` in its key")
        self.url, self.path = url.removesuffix("/"), f"{bucket}/{key}".removesuffix("/")
        with self.errors("reach"):
            self.files = _file_system(bucket)

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise NotFound(f"cannot {doing} {self.url}: there is no such bucket or object") from None
        except OSError as error:
            raise Unavailable(f"cannot {doing} {self.url}: {error}") from None

    def upload(self, file: Path) -> None:
        """The object changes only once all of the file is there."""
        from pyarrow import fs

        # Not a loop in Python: closing a stream publishes it, even after Ctrl-C has cut it short.
        with self.errors("write"):
            fs.copy_files(str(file), self.path, fs.LocalFileSystem(), self.files)

    def download(self, file: Path) -> None:
        with self.errors("read"), self.files.open_input_file(self.path) as source, file.open("wb") as target:
            while part := source.read(8 << 20):
                target.write(part)


def _file_system(bucket: str) -> Any:
    from pyarrow import fs

    region = _setting("AWS_REGION", "AWS_DEFAULT_REGION")
    place = {}
    if endpoint := _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        parts = urlsplit(endpoint)
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise BadData("AWS_ENDPOINT_URL must start with http:// or https://")
        place = {"scheme": parts.scheme, "endpoint_override": parts.netloc + parts.path.rstrip("/")}
    return fs.S3FileSystem(
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_REQUEST_SECONDS,
        background_writes=False,  # They would queue a whole file in memory.
        allow_delayed_open=True,  # A small object then takes one request.
        **place,
    )


def _setting(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
