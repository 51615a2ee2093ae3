"""Read an upload into memory, and refuse it as soon as it passes a limit. Nothing touches the disk."""

import asyncio
import contextlib
import io
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

import numpy as np
from fastapi import HTTPException, Request
from PIL import Image, ImageOps
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from dualvad_ray.cameras.reading import reading_of
from dualvad_ray.config import Settings
from dualvad_ray.config.schema import ServeSettings
from dualvad_ray.datasets.text import typed_text
from dualvad_ray.errors import InputError, LimitError, VideoError
from dualvad_ray.serving.progress import in_a_thread
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.footage import Beat, VideoIndex
from dualvad_ray.vlm.prompts import MAX_QUESTION

MAX_PARTS, MAX_CLIP_FRAMES, MAX_FPS = 64, 32, 120
PEEK_BYTES = 1 << 20
STALL_SECONDS = 10.0


class _Parts:
    """The parser's callbacks. Starlette's form reader spools to disk and shows nothing early."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[bytearray]] = defaultdict(list)
        self.complete, self._headers, self._data = False, bytearray(), bytearray()

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]

    on_header_value = on_header_field

    def on_header_end(self) -> None:
        if self._headers.lower().startswith(b"content-disposition"):
            _, options = parse_options_header(bytes(self._headers[len("content-disposition") :]))
            self.by_name[options.get(b"name", b"").decode(errors="replace")].append(self._data)
            if sum(map(len, self.by_name.values())) > MAX_PARTS:
                raise LimitError(f"the form has more than {MAX_PARTS} parts")
        self._headers.clear()

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._data += data[start:end]

    def on_part_end(self) -> None:
        self._data = bytearray()

    def on_end(self) -> None:
        self.complete = True


async def read_form(
    request: Request, limits: ServeSettings, peek: Callable[[bytes, Beat], object] | None = None
) -> dict[str, list[bytearray]]:
    """Return a form's parts by name. `peek` sees the start of the part `video` while the rest arrives."""
    too_large = HTTPException(413, f"an upload may have at most {limits.max_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > limits.max_bytes:
        raise too_large
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise InputError("send the file itself as multipart/form-data; addresses and paths are not accepted")
    parts, received = _Parts(), 0
    callbacks = {name: getattr(parts, name) for name in dir(parts) if name.startswith("on_")}
    try:
        parser = MultipartParser(options[b"boundary"], callbacks)  # type: ignore[arg-type]
        async with asyncio.timeout(limits.upload_seconds):
            async for chunk in _chunks(request):
                if (received := received + len(chunk)) > limits.max_bytes:
                    raise too_large
                parser.write(chunk)
                video = parts.by_name.get("video", [bytearray()])[0]
                if peek and len(video) > PEEK_BYTES and not parts.complete:
                    await in_a_thread(partial(_peek, peek, bytes(video[:PEEK_BYTES])))
                    peek = None
    except FormParserError as error:
        raise InputError("the multipart form is malformed") from error
    except TimeoutError:
        raise HTTPException(408, f"an upload may take at most {limits.upload_seconds:g} seconds") from None
    if not parts.complete:
        raise InputError("the multipart form is cut off")
    return parts.by_name


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    """Yield the body as it arrives. An upload that stalls must not keep others out of the queue."""
    body = (chunk async for chunk in request.stream() if chunk)
    try:
        while chunk := await asyncio.wait_for(anext(body, b""), STALL_SECONDS):
            yield chunk
    except TimeoutError:
        raise HTTPException(408, f"the upload sent nothing for {STALL_SECONDS:g} seconds") from None


def _peek(check: Callable[[bytes, Beat], object], start: bytes, beat: Beat) -> None:
    """The start of a file proves only that it is past a limit: its index may be at its end."""
    try:
        check(start, beat)
    except VideoError as error:
        if isinstance(error, LimitError):
            raise


def index_upload(settings: Settings, data: bytes, beat: Beat) -> VideoIndex:
    """Index an uploaded video, and refuse one that is past the server's limits."""
    limit = settings.serve.max_seconds
    video = Video(
        data,
        within_limits(settings).video,
        beat=beat,
        reading=reading_of("", settings),
        max_frames=limit * MAX_FPS,
    )
    index = video.index  # The header counts gaps too, and knows nothing of `video.fps`.
    listed = 0 if video.reading.fps else video.listed_seconds() - (index.end - index.duration)
    if (seconds := max(index.duration, listed)) > limit:
        raise LimitError(f"the video lasts {seconds:.1f} seconds, and the limit is {limit:g}")
    return video.index


def within_limits(settings: Settings) -> Settings:
    return settings.replace("video", max_pixels=min(settings.video.max_pixels, settings.serve.max_pixels))


def decode_frames(images: Sequence[bytearray], limits: ServeSettings, beat: Beat) -> list[np.ndarray]:
    if not 0 < len(images) <= MAX_CLIP_FRAMES:
        raise InputError(f"send 1 to {MAX_CLIP_FRAMES} pictures, each in a field named frames")
    frames, decoded = [], 0
    for number, data in enumerate(images, 1):
        beat()
        try:
            image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP"))
            if image.width * image.height > limits.max_pixels:
                raise Image.DecompressionBombError
            if (decoded := decoded + 3 * image.width * image.height) > limits.max_bytes:
                raise LimitError(f"the pictures may hold {limits.max_bytes // 3} pixels in all")
            frames.append(np.array(ImageOps.exif_transpose(image).convert("RGB")))
        except Image.DecompressionBombError:
            raise LimitError(f"frame {number} passes the limit of {limits.max_pixels} pixels") from None
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"frame {number} is not a whole JPEG, PNG or WebP picture") from error
    return frames


def take_video(form: dict[str, list[bytearray]]) -> bytes:
    if len(files := form.pop("video", [])) != 1:
        raise InputError("send one file, in a field named video")
    return bytes(files[0])


def parse_question(fields: Sequence[bytearray]) -> str:
    if len(fields) != 1:
        raise InputError("send one question, in a field named question")
    return typed_text(fields[0].decode(errors="surrogateescape"), "question", MAX_QUESTION)


def parse_seconds(fields: Sequence[bytearray], name: str) -> float | None:
    try:
        return float(text) if (text := b",".join(fields).strip()) else None
    except ValueError:
        raise InputError(f"{name} should be one number of seconds") from None


def parse_times(fields: Sequence[bytearray], frames: int) -> list[float] | None:
    if not fields:
        return None
    with contextlib.suppress(ValueError):
        times = [float(cell) for cell in b",".join(fields).split(b",")]
        if (
            len(times) == frames
            and times == sorted(times)
            and all(0 <= t - times[0] <= 86_400 for t in times)
        ):
            return [time - times[0] for time in times]
    raise InputError(
        "times should be one number of seconds for each frame, rising, within a day, with commas between"
    )
