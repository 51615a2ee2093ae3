"""Read VideoLLaMA3 in its authors' format into transformers' classes, so that none of their code runs."""

from typing import Any

import transformers

from dualvad_ray.errors import ModelError
from dualvad_ray.models.identity import read_model_json

# The authors' names of the tensors, and transformers'. That of `lm_head` is the same.
RENAMED = {
    r"^model\.vision_encoder\.": "model.vision_model.",
    r"^model\.mm_projector\.": "model.projector.",
    r"^model\.(embed_tokens|layers|norm)\.": r"model.language_model.\1.",
}
TEXT_FIELDS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "hidden_act", "max_position_embeddings", "rms_norm_eps", "rope_theta"),
    *("rope_scaling", "use_sliding_window", "sliding_window", "max_window_layers", "tie_word_embeddings"),
)
VISION_FIELDS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_channels"),
    *("patch_size", "hidden_act", "layer_norm_eps"),
)
PIXEL_FIELDS = ("image_mean", "image_std", "rescale_factor", "resample", "patch_size")
VISUAL_TOKEN, MERGED_PATCHES = "<image>", 2  # A token of video stands for 2 by 2 patches.
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{{ '<image>\\n' if part.type == 'video' else part.text }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def model_config(name: str, revision: str | None) -> Any:
    """Return transformers' config for the model."""
    authors = read_model_json(name, revision)
    if authors.get("mm_projector_type") != "mlp2x_gelu" or not authors.get("vision_encoder_config"):
        raise ModelError(f"{name} needs a vision_encoder_config, and mlp2x_gelu as its mm_projector_type")
    return transformers.VideoLlama3Config(
        text_config=transformers.Qwen2Config(**_fields(authors, TEXT_FIELDS)),
        vision_config=_fields(authors["vision_encoder_config"], VISION_FIELDS),
        video_token_id=authors["image_token_index"],
        image_token_id=-1,  # The authors have one token for both, and we show only videos.
    )


def processor(name: str, revision: str | None, options: dict[str, Any]) -> Any:
    """Return transformers' processor for the model. `options` are those of `from_pretrained`."""
    authors, pixels = (
        read_model_json(name, revision),
        read_model_json(name, revision, "preprocessor_config.json"),
    )
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(
        name, config=transformers.Qwen2Config(), **options
    )
    if tokenizer.convert_tokens_to_ids(VISUAL_TOKEN) != authors["image_token_index"]:
        raise ModelError(f"its tokenizer does not give {VISUAL_TOKEN} the config's image_token_index")
    area = (pixels["patch_size"] * MERGED_PATCHES) ** 2
    videos = transformers.VideoLlama3VideoProcessor(
        size={"shortest_edge": pixels["min_tokens"] * area, "longest_edge": pixels["max_tokens"] * area},
        merge_size=MERGED_PATCHES,
        use_token_compression=bool(authors.get("use_token_compression")),
        **_fields(pixels, PIXEL_FIELDS),
    )
    tokenizer.video_token = VISUAL_TOKEN
    return transformers.VideoLlama3Processor(
        transformers.VideoLlama3ImageProcessor(), tokenizer, videos, CHAT_TEMPLATE
    )


def _fields(config: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: config[name] for name in names if name in config}
