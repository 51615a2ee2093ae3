"""Load models through transformers' own classes. No remote code is run."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers

from dualvad_ray.errors import ModelError, first_line
from dualvad_ray.models import video_llama
from dualvad_ray.models.gpus import require_gpu
from dualvad_ray.models.identity import AUTHORS_VIDEO_LLAMA, PROCESSOR_FILES, is_downloaded, read_model_json
from dualvad_ray.models.memory import keep_freed_memory

if TYPE_CHECKING:
    from dualvad_ray.models.chat import ChatModel

log = logging.getLogger(__name__)


def load_family(
    name: str, revision: str | None = None, device: str = "cpu", dtype: str = "float32"
) -> "ChatModel":
    """Load a vision-language model from a folder or the hub, frozen and ready to answer."""
    from dualvad_ray.models.families import FAMILIES
    from dualvad_ray.models.plain import OtherModel

    if device == "cuda":  # This comes before the hub is asked for anything.
        require_gpu()
    if read_model_json(name, revision).get("model_type") == AUTHORS_VIDEO_LLAMA:
        with loading(name, revision, PROCESSOR_FILES) as options:
            config = video_llama.model_config(name, revision)
            processor = video_llama.processor(name, revision, options)
        model_class = transformers.VideoLlama3ForConditionalGeneration
        model = load_weights(
            model_class, name, revision, device, dtype, config=config, key_mapping=video_llama.RENAMED
        )
    else:
        # The small files come first, so that they are all there wherever the weights are.
        with loading(name, revision, PROCESSOR_FILES) as options:
            processor = transformers.AutoProcessor.from_pretrained(name, **options)
        model = load_weights(transformers.AutoModelForImageTextToText, name, revision, device, dtype)
    return FAMILIES.get(model.config.model_type, OtherModel)(model, processor)


def load_weights(
    model_class: Any, name: str, revision: str | None, device: str, dtype: str, **mapping: Any
) -> Any:
    """Return a frozen model of one of transformers' classes, with every one of its weights loaded.

    `mapping` has the `config` and the `key_mapping` for another format, whose tensors must all fit.
    """
    if device == "cuda":
        require_gpu()
    keep_freed_memory()
    with loading(name, revision) as options:
        model, report = model_class.from_pretrained(
            name,
            dtype=getattr(torch, dtype),
            output_loading_info=True,
            # The Auto classes ask the hub for an adapter unless they are told so separately.
            adapter_kwargs={"local_files_only": options["local_files_only"]},
            **options,
            **mapping,
        )
        model.to(device)
    if mapping and report["unexpected_keys"]:
        raise ModelError(f"{name} has a tensor with no place in the model: {min(report['unexpected_keys'])}")
    if report["missing_keys"]:  # transformers would fill them with random numbers.
        raise ModelError(f"the weights of {name} lack {min(report['missing_keys'])}")
    return model.eval().requires_grad_(False)


@contextlib.contextmanager
def loading(name: str, revision: str | None, needs: Iterable[Sequence[str]] = ()) -> Iterator[dict[str, Any]]:
    """Give the options for `from_pretrained`, keep it quiet, and turn its errors into a `ModelError`.

    If the weights and the files in `needs` are downloaded, transformers is kept from asking the hub for more.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if not (is_here := is_downloaded(name, revision, needs)):
            log.info("Downloading %s, which is then kept on this machine.", name)
        yield {
            "revision": None if Path(name).is_dir() else revision,
            "trust_remote_code": False,
            "local_files_only": is_here,
        }
    except Exception as error:  # The hub client, safetensors and transformers each have their own errors.
        raise ModelError(f"cannot load the model {name}: {first_line(error)}") from error
