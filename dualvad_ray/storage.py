"""Paths on a local disk, S3 or Google Cloud Storage, with atomic writes."""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from dualvad_ray.errors import InputError, StoppedError, first_line, without_secrets

CREDENTIALS_TIME = timedelta(seconds=5)
DRAFT = re.compile(r"\.[0-9a-f]{32}\.tmp")  # the name of a file while it is written
DRAFT_SECONDS = 600  # A draft that has not changed for this long was left by a killed program.


@cache
def _filesystem(scheme: str, bucket: str) -> fs.FileSystem:
    if scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        # Without an endpoint, pyarrow asks AWS which region the bucket is in.
        return fs.S3FileSystem(endpoint_override=endpoint) if endpoint else _from_uri(scheme, bucket)
    if scheme == "gs":
        _check_google_credentials(bucket)
    return _from_uri(scheme, bucket) if scheme else fs.LocalFileSystem()


def _check_google_credentials(bucket: str) -> None:
    """Without any, Google's client would ask for them again and again for 15 minutes."""
    try:
        fs.GcsFileSystem(retry_time_limit=CREDENTIALS_TIME).get_file_info(bucket)
    except OSError as error:  # Any other error, such as a bucket that may only be listed, is not for here.
        if "access token" in str(error):
            raise InputError(
                f"there are no Google Cloud credentials for gs://{bucket}: run `gcloud auth "
                "application-default login`, or name a key file in GOOGLE_APPLICATION_CREDENTIALS"
            ) from error


def _from_uri(scheme: str, bucket: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]


def is_usable(path: str) -> bool:
    """pyarrow takes no NUL, and none of the stand-ins by which Python reads bytes that are not UTF-8."""
    return not re.search("[\0\ud800-\udfff]", path)


@dataclass(frozen=True)
class Location:
    """A file or a folder. The path is never parsed as a URL, so `#`, `?` and `%` are plain characters."""

    scheme: str  # empty for the local disk
    path: str
    # A file without which nothing is written here. It goes when its disk is unmounted, whereas folders would
    # simply be made again under the mount point.
    guard: str = field(default="", compare=False, repr=False)

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        """Make a location of a path, or of an s3:// or gs:// address."""
        if isinstance(where, Location):
            return where
        text = os.fspath(where).removeprefix("file://")
        scheme, separator, path = text.partition("://")
        if not separator:
            scheme, path = "", os.path.abspath(os.path.expanduser(text))
        elif scheme in ("s3", "gs"):
            if re.match(r"[^/]*[:@]", path):  # A run stores the addresses of its videos.
                raise InputError(f"{scheme}://…: give credentials in the environment, and not in the address")
            path = path.rstrip("/")
        else:
            streams = ", and `dualvad watch` takes streams" if scheme.lower().startswith("rtsp") else ""
            raise InputError(
                f"{without_secrets(text)}: only local paths, s3:// and gs:// are supported{streams}"
            )
        if not is_usable(path):
            raise InputError(f"the path {path!a} is not UTF-8 text: rename it")
        return cls(scheme, path)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __fspath__(self) -> str:
        """Let a location that the API returns be given wherever a path can."""
        return str(self)

    def __truediv__(self, name: str) -> "Location":
        return Location(self.scheme, posixpath.join(self.path, name), self.guard)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.scheme, posixpath.dirname(self.path), self.guard)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _filesystem(self.scheme, self.path.partition("/")[0] if self.scheme else "")

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def files(self, recursive: bool = True) -> dict[str, fs.FileInfo]:
        """Return every file below this folder by its relative path, in order; none if it is absent."""
        found = self.filesystem.get_file_info(
            fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        )
        try:
            return dict(sorted((info.path[len(self.path) + 1 :], info) for info in found if info.is_file))
        except UnicodeDecodeError as error:
            raise InputError(f"the path {error.object!r} is not UTF-8 text: rename it") from error

    def same_date(self, first: int, second: int) -> bool:
        """Compare two of this file's dates, in nanoseconds. An object store may round one to the second."""
        return abs(first - second) < (10**9 if self.scheme else 1)

    def folders(self) -> list[str]:
        """Return the names of the folders directly in this one."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(info.base_name for info in found if info.type == fs.FileType.Directory)

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def read_json(self, pairs: bool = False) -> Any:
        """With `pairs`, an object is a list of (key, value), so that a repeated key is not lost."""
        try:
            return json.loads(self.read(), object_pairs_hook=list if pairs else None)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self} is not valid JSON: {error}") from error

    def make_folder(self) -> None:
        """Make this local folder, and those above it."""
        if self.guard and not os.path.exists(self.guard):
            raise FileNotFoundError(f"{posixpath.dirname(self.guard)} is gone, as if its disk were unmounted")
        os.makedirs(self.path, exist_ok=True)

    @contextlib.contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """Give a stream whose content appears under this name whole, or not at all."""
        try:
            if self.scheme:  # An upload is atomic, but pyarrow would complete a broken one on closing.
                buffer = pa.BufferOutputStream()
                yield buffer
                with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                    stream.write(buffer.getvalue())
                return
            self.parent.make_folder()
            draft = self.parent / f".{uuid.uuid4().hex}.tmp"  # Parquet readers skip hidden files.
            try:
                with pa.OSFile(draft.path, "wb") as stream:
                    yield stream
                    os.fsync(stream.fileno())
                os.replace(draft.path, self.path)
            finally:
                draft.delete()
        except OSError as error:
            raise StoppedError(f"cannot write {self}: {first_line(error)}") from error

    def delete_abandoned_drafts(self, recursive: bool = False) -> None:
        """Remove the half-written files that killed programs have left in this folder."""
        for name, info in self.files(recursive).items():
            if DRAFT.fullmatch(name.rpartition("/")[2]) and time.time() - info.mtime_ns / 1e9 > DRAFT_SECONDS:
                (self / name).delete()

    def finished_files(self) -> set[str]:
        """Return the names of the files below this folder, without half-written ones."""
        return {name for name in self.files() if not DRAFT.fullmatch(name.rpartition("/")[2])}

    def write(self, data: bytes) -> None:
        with self.writing() as stream:
            stream.write(data)

    def copy_to(self, target: "Location") -> None:
        with self.open() as source, target.writing() as stream:
            shutil.copyfileobj(source, stream, 1 << 20)

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2).encode() + b"\n")

    def move_to(self, target: "Location") -> None:
        """Move this file within its disk or bucket. Its date becomes the time of the move."""
        try:
            if not self.scheme:
                target.parent.make_folder()
                os.utime(self.path)
            self.filesystem.move(self.path, target.path)
        except OSError as error:
            raise StoppedError(f"cannot move {self}: {first_line(error)}") from error

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)


Where = str | os.PathLike[str] | Location


def cache_folder() -> Path:
    """Return where this machine keeps what can be made again."""
    return Path(os.environ.get("DUALVAD_CACHE") or Path.home() / ".cache" / "dualvad")


def short_hash(*values: object) -> str:
    """Return 20 hexadecimal digits that stand for the values. Stored runs rely on this never changing."""
    joined = b"\0".join(value if isinstance(value, bytes) else str(value).encode() for value in values)
    return hashlib.sha256(joined).hexdigest()[:20]
