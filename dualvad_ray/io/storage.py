"""Paths on a local disk, S3 or Google Cloud Storage, with atomic writes."""

import contextlib
import json
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import fs
from pydantic import ValidationError

from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError, StoppedError, first_line


@cache
def _filesystem(scheme: str, bucket: str) -> fs.FileSystem:
    if scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        # Without an endpoint, pyarrow asks AWS which region the bucket is in.
        return fs.S3FileSystem(endpoint_override=endpoint) if endpoint else _from_uri(scheme, bucket)
    return _from_uri(scheme, bucket) if scheme else fs.LocalFileSystem()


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

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where).removeprefix("file://")
        scheme, separator, path = text.partition("://")
        if not separator:
            scheme, path = "", os.path.abspath(os.path.expanduser(text))
        elif scheme in ("s3", "gs"):
            path = path.rstrip("/")
        else:
            raise InputError(f"{text}: only local paths, s3:// and gs:// are supported")
        if not is_usable(path):
            raise InputError(f"the path {path!a} is not UTF-8 text: rename it")
        return cls(scheme, path)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(self.scheme, posixpath.join(self.path, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.scheme, posixpath.dirname(self.path))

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
            os.makedirs(self.parent.path, exist_ok=True)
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

    def write(self, data: bytes) -> None:
        with self.writing() as stream:
            stream.write(data)

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2).encode() + b"\n")

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)


Where = str | os.PathLike[str] | Location


def read_manifest(file: Location, kind: str, version: int, needs: tuple[str, ...] = ()) -> dict[str, Any]:
    """Read the JSON file that describes a stored run, QA set or adapter, which must have the keys `needs`."""
    if not file.exists():
        raise InputError(f"{file.parent} is not {kind}: it has no {file.name}")
    manifest = file.read_json()
    found = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{file} has no format_version, so {file.parent} is not {kind}")
    if found > version:
        raise InputError(
            f"{file.parent} has format version {found}, and this release reads up to {version}: "
            "upgrade dualvad-ray"
        )
    if missing := [key for key in needs if key not in manifest]:
        raise InputError(f"{file} is damaged: it has no {missing[0]}")
    try:
        Settings.model_validate(manifest.get("settings", {}))
    except ValidationError as error:
        key = ".".join(map(str, ("settings", *error.errors()[0]["loc"])))
        raise InputError(f"{file} is damaged, or from a newer release: {key} is not valid here") from error
    return dict(manifest)
