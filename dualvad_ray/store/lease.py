"""The right to write to a folder on an object store, which has no locks.

The holder keeps rewriting one object, and another job takes over once that has stood still. No clocks are
compared. On S3 each write is conditional on what was read, so two jobs cannot both succeed.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from functools import cached_property
from http import HTTPStatus
from typing import Any, NamedTuple

from dualvad_ray.errors import StoppedError, first_line
from dualvad_ray.storage import Location

log = logging.getLogger(__name__)

RENEW_SECONDS, EXPIRE_SECONDS, SETTLE_SECONDS = 5.0, 20.0, 1.0


class Stored(NamedTuple):
    """The lease's object as it was read."""

    content: str = ""
    tag: str | None = None  # its ETag, if it exists and the store's is known

    @property
    def holder(self) -> str:
        return self.content.partition(" ")[0]


class PlainObject:
    """An object that is written whatever it holds by then."""

    def __init__(self, file: Location) -> None:
        self.file = file

    def read(self) -> Stored:
        try:
            return Stored(self.file.read().decode(errors="replace"))
        except FileNotFoundError:
            return Stored()

    def replace(self, seen: Stored, content: str) -> bool:
        """Write the object, and return True. A store that can tell refuses if it is no longer as `seen`."""
        self.file.write(content.encode())
        return True


class S3Object(PlainObject):
    """An object on S3. pyarrow cannot send conditions, so boto3 does."""

    def __getstate__(self) -> dict[str, Location]:
        """Leave out the client, which cannot be sent to Ray's workers."""
        return {"file": self.file}

    def read(self) -> Stored:
        with self._errors():
            try:
                reply = self._client.get_object(**self._address)
            except self._client.exceptions.NoSuchKey:
                return Stored()
            return Stored(reply["Body"].read().decode(errors="replace"), reply["ETag"])

    def replace(self, seen: Stored, content: str) -> bool:
        condition = {"IfMatch": seen.tag} if seen.tag else {"IfNoneMatch": "*"}
        with self._errors():
            try:
                self._client.put_object(**self._address, Body=content.encode(), **condition)
            except self._client.exceptions.ClientError as error:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                if status == HTTPStatus.NOT_IMPLEMENTED:
                    return super().replace(seen, content)
                if status in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    return False
                raise
        return True

    @property
    def _address(self) -> dict[str, str]:
        bucket, _, key = self.file.path.partition("/")
        return {"Bucket": bucket, "Key": key}

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        # Many servers that speak S3's protocol refuse the checksums that boto3 would add.
        config = Config(
            request_checksum_calculation="when_required", response_checksum_validation="when_required"
        )
        return boto3.Session().client("s3", region_name=self.file.filesystem.region or None, config=config)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        """Raise what pyarrow would, so that a store that is down stops the job in the same way."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise OSError(f"cannot reach {self.file}: {first_line(error)}") from error


class Lease:
    """One job's hold on a folder."""

    def __init__(self, file: Location) -> None:
        self.file, self.holder = file, uuid.uuid4().hex
        self._object = (S3Object if file.scheme == "s3" else PlainObject)(file)

    def take(self) -> bool:
        """Take the lease, unless another job holds it or takes it first."""
        seen = self._object.read()
        if seen.content:
            log.info("Checking that the job which last held %s has ended.", self.file.parent)
        deadline = time.monotonic() + EXPIRE_SECONDS
        while seen.content and time.monotonic() < deadline:
            time.sleep(SETTLE_SECONDS)
            if (now := self._object.read()).content not in (seen.content, ""):
                return False
            seen = now
        # A store that takes the same write a second time ignores conditions. There, the later writer wins.
        if self._write(seen) and self._write(seen):
            time.sleep(SETTLE_SECONDS)
        return self.is_held()

    def is_held(self) -> bool:
        return self._object.read().holder == self.holder

    def renew(self) -> bool:
        """Show a waiting job that this one is alive, and say whether the lease is still its own."""
        seen = self._object.read()
        # A write is also refused when this job's other thread has just made one.
        return seen.holder == self.holder and (self._write(seen) or self.is_held())

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Keep renewing the lease during the block, and then give it up."""
        done = threading.Event()

        def keep() -> None:
            while not done.wait(RENEW_SECONDS):
                with contextlib.suppress(StoppedError, OSError):  # The job finds out when it publishes.
                    self.renew()

        thread = threading.Thread(target=keep, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            if self.is_held():
                self.file.delete()

    def _write(self, seen: Stored) -> bool:
        return self._object.replace(seen, f"{self.holder} {uuid.uuid4().hex}")
