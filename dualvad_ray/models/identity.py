"""Find a model and say exactly which one it is, without loading it."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dualvad_ray.errors import ModelError, first_line

AUTHORS_VIDEO_LLAMA = "videollama3_qwen2"  # the one type that is not transformers' own
FAMILY_TYPES = ("internvl", "smolvlm", "qwen3_vl", "video_llama_3", AUTHORS_VIDEO_LLAMA)
SIGLIP = "siglip"  # SigLIP 2 has this type too, but for its NaFlex variants.
CONFIG, WEIGHTS = "config.json", "model.safetensors"
# transformers takes a missing file for an optional one, so an interrupted download is told by these.
TOKENIZER_FILES = (
    ["tokenizer_config.json"],
    ["tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json"],
)
PROCESSOR_FILES = (*TOKENIZER_FILES, ["preprocessor_config.json", "processor_config.json"])
NEWEST = "main"  # With this revision the hub is always asked. Without any, what was downloaded is used.
USUAL_SIDE, USUAL_FRAMES = 224, 8  # transformers leaves these sizes out of a config.json.
# A video encoder gets each frame twice. That takes half the time, and finds nearly as much.
FRAME_REPEATS = 2
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".pkl", ".pyth", ".bin")
SAMPLE_BYTES, SAMPLES = 1 << 16, 64


class Role(NamedTuple):
    """Which models can do one job."""

    own_types: tuple[str, ...]  # those that have code of their own here
    other_types: str | None  # the name of transformers' list of all others
    needs: str


ANSWERING = Role(
    FAMILY_TYPES,
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES",
    "an image-text-to-text model that transformers has built in, such as InternVL's repositories that end in "
    "-hf. A model with code of its own can be served, and named by model.base_url",
)
IMAGE_ENCODER = Role(
    (SIGLIP,),
    "MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES",
    "an image-text encoder that transformers has built in, such as SigLIP or CLIP",
)
VIDEO_ENCODER = Role(("xclip",), None, "X-CLIP")


def model_revision(name: str, revision: str | None = None, role: Role = ANSWERING) -> str:
    """Return a hub model's commit, or a digest of a model folder. Refuse a model that cannot do the job."""
    folder, model_type = Path(name), type_of(name, revision)
    if model_type not in role.own_types:
        from transformers.models.auto import modeling_auto  # This takes seconds.

        if not role.other_types or model_type not in getattr(modeling_auto, role.other_types):
            raise ModelError(f"{name} has model type {model_type!r}, and this needs {role.needs}")
    if not folder.is_dir():
        return hub_file(name, CONFIG, revision).parent.name
    return digest(*sorted(f for f in folder.iterdir() if f.suffix in (".json", ".jinja", *WEIGHT_SUFFIXES)))


def type_of(name: str, revision: str | None) -> str:
    return str(read_model_json(name, revision).get("model_type"))


def encoder_side(name: str, revision: str | None) -> int:
    """Return the width and height, in pixels, of the pictures that an encoder takes."""
    return int(read_model_json(name, revision).get("vision_config", {}).get("image_size", USUAL_SIDE))


def clip_shape(name: str, revision: str | None) -> tuple[int, int]:
    """Return the side, in pixels, and the number of frames of the clips that a video encoder takes."""
    frames = read_model_json(name, revision).get("vision_config", {}).get("num_frames", USUAL_FRAMES)
    return encoder_side(name, revision), int(frames) // FRAME_REPEATS


def read_model_json(name: str, revision: str | None, filename: str = CONFIG) -> dict[str, Any]:
    """Read one of the JSON files of a model in a folder or on the hub."""
    file = Path(name, filename) if Path(name).is_dir() else hub_file(name, filename, revision)
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{name} is not a model folder: cannot read its {filename}") from error


def weights_file(name: str) -> Path:
    """Find weights named by a path, by a hub repository that holds one such file, or by `owner/repo:file`."""
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    repository, _, filename = name.partition(":")
    if repository.endswith(WEIGHT_SUFFIXES) or repository.count("/") != 1:
        raise ModelError(f"there is no weights file {name}")
    if filename:
        return hub_file(repository, filename)
    from huggingface_hub import list_repo_files, snapshot_download

    with contextlib.suppress(Exception):  # It has not been downloaded.
        folder = Path(snapshot_download(repository, local_files_only=True))
        if len(cached := [file for file in folder.rglob("*") if file.suffix in WEIGHT_SUFFIXES]) == 1:
            return cached[0]
    with _hub_errors(repository):
        files = [file for file in list_repo_files(repository) if file.endswith(WEIGHT_SUFFIXES)]
    if len(files) != 1:
        raise ModelError(f"{repository} holds {len(files)} weights files: name one as {repository}:FILE")
    return hub_file(repository, files[0])


def hub_file(repository: str, filename: str, revision: str | None = None) -> Path:
    """Return a file of the hub. The hub is asked only for what this machine has not downloaded."""
    from huggingface_hub import hf_hub_download

    with _hub_errors(repository):
        cached = _cached(repository, filename, revision)
        return cached or Path(hf_hub_download(repository, filename, revision=revision))


def is_downloaded(name: str, revision: str | None, needs: Iterable[Sequence[str]] = ()) -> bool:
    """Say whether a hub model's weights are all on this machine, and one file of each group in `needs`."""
    if Path(name).is_dir():
        return True
    index = _cached(name, f"{WEIGHTS}.index.json", revision)
    weights = set(json.loads(index.read_bytes())["weight_map"].values()) if index else {WEIGHTS}
    groups = (*([file] for file in weights), *needs)
    return all(any(_cached(name, file, revision) for file in group) for group in groups)


def _cached(repository: str, filename: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = None if revision == NEWEST else try_to_load_from_cache(repository, filename, revision=revision)
    return Path(found) if isinstance(found, str) else None


@contextlib.contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    """Turn any failure to reach a model into a `ModelError` that names it."""
    try:
        yield
    except Exception as error:  # The hub client raises its own errors, its HTTP library's and OSError.
        raise ModelError(
            f"cannot get {repository}: it is not on disk, and the model hub gave: {first_line(error)}"
        ) from error


def digest(*files: Path) -> str:
    """Hash small files whole, and large ones by their size and evenly spread samples."""
    hashed = hashlib.sha256()
    for file in files:
        size = file.stat().st_size
        hashed.update(str(size).encode())
        with file.open("rb") as stream:
            for offset in range(0, size, max(size // SAMPLES, SAMPLE_BYTES)):
                stream.seek(offset)
                hashed.update(stream.read(SAMPLE_BYTES))
    return hashed.hexdigest()[:40]
