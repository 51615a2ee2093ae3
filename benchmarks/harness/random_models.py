"""Models of the real classes with random weights, for tests and benchmarks.

They show that the arithmetic and the plumbing are right. Their scores mean nothing.
"""

import string
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers as hf

# Enough text for common words to be single tokens. YES is left out, so that it takes several.
WORDS = (
    "You review camera footage and rate how severe its events are, from 0 to 1. 0 means ordinary, safe "
    "activity. 0.5 means something clearly concerning. 1 means unmistakable danger, violence or crime. "
    "Judge only what can be seen in the frames. Answer or NO. Is the severity of this clip at least? "
    "\nsystem\nuser\nassistant\nFrame\nNO\nYes\nNo\n Yes No"
)
TINY_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "initializer_range": 0.15,  # Wide enough for the answers to depend clearly on the frames.
}
TINY_VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_VIDEO = TINY_VISION | {"image_size": 64, "patch_size": 32, "num_frames": 8}
TINY_VIDEO |= {"mit_hidden_size": 16, "mit_intermediate_size": 32, "mit_num_attention_heads": 2}
DYNAMIC_ROPE = {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e6}}
INTERNVL3_2B = {
    "text": {
        **DYNAMIC_ROPE,
        "hidden_size": 1536,
        "intermediate_size": 8960,
        "num_hidden_layers": 28,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        "vocab_size": 151674,
    },
    "vision": {"image_size": 448, "patch_size": 14, "attention_bias": True},
}
INTERNVL_TINY = {"text": TINY_TEXT, "vision": {**TINY_VISION, "image_size": 56, "patch_size": 14}}
INTERNVL_TINY_DYNAMIC = INTERNVL_TINY | {"text": TINY_TEXT | DYNAMIC_ROPE}


def chat_template(video: str) -> str:
    return (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
        "{% if part.type == 'video' %}" + video + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def make_tokenizer(**special: str) -> Any:
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer, core.decoder = bytewise(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        initial_alphabet=bytewise.alphabet(),
        special_tokens=["<|im_start|>", "<|im_end|>"],
        show_progress=False,
    )
    core.train_from_iterator([WORDS], trainer)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|im_end|>", extra_special_tokens=special
    )


def internvl_parts(shape: dict[str, Any]) -> tuple[Any, Any]:
    """Return a model and its tokenizer. Unlike a processor, these need no torchvision."""
    tokenizer = make_tokenizer(
        start_image_token="<img>",
        end_image_token="</img>",
        context_image_token="<IMG_CONTEXT>",
        video_token="<video>",
    )
    tokenizer.chat_template = chat_template("<video>\n")
    config = hf.InternVLConfig(
        text_config={"model_type": "qwen2", "vocab_size": len(tokenizer), **shape["text"]},
        vision_config=shape["vision"],
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=(shape["vision"]["image_size"] // shape["vision"]["patch_size"] // 2) ** 2,
        tie_word_embeddings=False,
    )
    return hf.InternVLForConditionalGeneration(config), tokenizer


def internvl() -> tuple[Any, Any]:
    model, tokenizer = internvl_parts(INTERNVL_TINY)
    images = hf.GotOcr2ImageProcessor(
        size={"height": 56, "width": 56}, image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225]
    )
    return model, hf.InternVLProcessor(
        images, tokenizer, hf.InternVLVideoProcessor(), model.config.image_seq_length, tokenizer.chat_template
    )


def smolvlm() -> tuple[Any, Any]:
    tokenizer = make_tokenizer(
        image_token="<image>",
        fake_image_token="<fake_token_around_image>",
        global_image_token="<global-img>",
        end_of_utterance_token="<end_of_utterance>",
    )
    config = hf.SmolVLMConfig(
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), "pad_token_id": 1, **TINY_TEXT},
        vision_config={**TINY_VISION, "image_size": 64, "patch_size": 16},
        image_token_id=tokenizer.image_token_id,
        scale_factor=2,
        pad_token_id=1,
    )
    size = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 64}}
    processor = hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(**size),
        tokenizer,
        hf.SmolVLMVideoProcessor(**size),
        4,
        chat_template("<video>"),
    )
    return hf.SmolVLMForConditionalGeneration(config), processor


def qwen_vl_chat() -> tuple[Any, str]:
    """Return the tokenizer and the chat template that the Qwen-VL models share."""
    tokenizer = make_tokenizer(
        image_token="<|image_pad|>",
        video_token="<|video_pad|>",
        vision_start_token="<|vision_start|>",
        vision_end_token="<|vision_end|>",
    )
    return tokenizer, chat_template("<|vision_start|><|video_pad|><|vision_end|>")


def qwen3_vl() -> tuple[Any, Any]:
    tokenizer, template = qwen_vl_chat()
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
    config = hf.Qwen3VLConfig(
        text_config={"vocab_size": len(tokenizer), "head_dim": 8, "rope_parameters": rope, **TINY_TEXT},
        vision_config={
            "hidden_size": 16,
            "intermediate_size": 32,
            "depth": 3,
            "num_heads": 2,
            "out_hidden_size": 32,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [0, 1],
            "initializer_range": 0.15,
        },
        **{f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("image", "video")},
        vision_start_token_id=tokenizer.vision_start_token_id,
        vision_end_token_id=tokenizer.vision_end_token_id,
    )
    videos = hf.Qwen3VLVideoProcessor(size={"shortest_edge": 32 * 32, "longest_edge": 32 * 32 * 40})
    processor = hf.Qwen3VLProcessor(hf.Qwen2VLImageProcessor(), tokenizer, videos, template)
    return hf.Qwen3VLForConditionalGeneration(config), processor


def video_llama_3() -> tuple[Any, Any]:
    tokenizer = make_tokenizer(image_token="<|image_pad|>", video_token="<|video_pad|>")
    config = hf.VideoLlama3Config(
        text_config={"model_type": "qwen2", "vocab_size": len(tokenizer), **TINY_TEXT},
        vision_config={**TINY_VISION, "patch_size": 14},
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
    )
    videos = hf.VideoLlama3VideoProcessor(size={"shortest_edge": 28 * 28, "longest_edge": 28 * 28 * 40})
    template = chat_template("<|video_pad|>\n")
    processor = hf.VideoLlama3Processor(hf.VideoLlama3ImageProcessor(), tokenizer, videos, template)
    return hf.VideoLlama3ForConditionalGeneration(config), processor


def qwen2_5_vl() -> tuple[Any, Any]:
    tokenizer, template = qwen_vl_chat()
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    vision = {"hidden_size": 16, "intermediate_size": 32, "depth": 2, "num_heads": 2, "out_hidden_size": 32}
    config = hf.Qwen2_5_VLConfig(
        text_config={"vocab_size": len(tokenizer), "rope_parameters": rope, **TINY_TEXT},
        vision_config=vision | {"fullatt_block_indexes": [1], "initializer_range": 0.15},
        **{
            f"{name}_token_id": getattr(tokenizer, f"{name}_token_id")
            for name in ("image", "video", "vision_start", "vision_end")
        },
    )
    videos = hf.Qwen2VLVideoProcessor(size={"shortest_edge": 28 * 28, "longest_edge": 28 * 28 * 8})
    processor = hf.Qwen2_5_VLProcessor(hf.Qwen2VLImageProcessor(), tokenizer, videos, template)
    return hf.Qwen2_5_VLForConditionalGeneration(config), processor


def llava_onevision() -> tuple[Any, Any]:
    tokenizer, size = (
        make_tokenizer(image_token="<image>", video_token="<video>"),
        {"height": 56, "width": 56},
    )
    config = hf.LlavaOnevisionConfig(
        text_config={"model_type": "qwen2", "vocab_size": len(tokenizer), **TINY_TEXT},
        vision_config={
            "model_type": "siglip_vision_model",
            **TINY_VISION,
            "image_size": 56,
            "patch_size": 14,
        },
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
    )
    processor = hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=size),
        tokenizer,
        hf.LlavaOnevisionVideoProcessor(size=size),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=chat_template("<video>\n"),
    )
    return hf.LlavaOnevisionForConditionalGeneration(config), processor


def gemma3() -> tuple[Any, Any]:
    """It takes images only, has sliding-window attention, and its template here has no system message."""
    marks = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = make_tokenizer(**marks)
    layers = {"sliding_window": 64, "layer_types": ["sliding_attention"] * 2 + ["full_attention"]}
    config = hf.Gemma3Config(
        text_config={"vocab_size": len(tokenizer), "head_dim": 8, **layers, **TINY_TEXT},
        vision_config={**TINY_VISION, "image_size": 56, "patch_size": 14},
        mm_tokens_per_image=4,
        **{f"{name}_index": getattr(tokenizer, f"{name}_id") for name in marks},
    )
    template = chat_template("<start_of_image>").replace("'video'", "'image'")
    template = template.replace("in messages", "in messages if turn.role != 'system'")
    images, model = (
        hf.Gemma3ImageProcessor(size={"height": 56, "width": 56}),
        hf.Gemma3ForConditionalGeneration(config),
    )
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)  # It starts as zeros.
    return model, hf.Gemma3Processor(images, tokenizer, template, image_seq_length=4)


def clip() -> tuple[Any, Any]:
    tokenizer = make_tokenizer()
    text = {**TINY_VISION, "vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
    config = hf.CLIPConfig(
        text_config=text, vision_config={**TINY_VISION, "image_size": 64}, projection_dim=8
    )
    images = hf.CLIPImageProcessor(size={"shortest_edge": 64}, crop_size={"height": 64, "width": 64})
    return hf.CLIPModel(config), hf.CLIPProcessor(images, tokenizer)


def siglip2() -> tuple[Any, Any]:
    """The NaFlex kind, which takes patches and not pictures."""
    letters = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_lowercase]
    tokenizer = hf.Siglip2Tokenizer(vocab={letter: at for at, letter in enumerate(letters)}, merges=[])
    text = {**TINY_VISION, "vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
    config = hf.Siglip2Config(text_config=text, vision_config={**TINY_VISION, "num_patches": 16})
    return hf.Siglip2Model(config), hf.Siglip2Processor(hf.Siglip2ImageProcessor(), tokenizer)


def siglip(is_tiny: bool = True) -> tuple[Any, Any]:
    """Unless it is tiny, it has the base model's shape, which is transformers' default."""
    tokenizer, shape = make_tokenizer(), TINY_VISION if is_tiny else {}
    text = {**shape, "vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
    vision = {**shape, "image_size": 64 if is_tiny else 224, "patch_size": 16}
    return hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=vision)), tokenizer


def xclip(is_tiny: bool = True) -> tuple[Any, Any]:
    tokenizer = make_tokenizer()
    text = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
    if not is_tiny:
        return hf.XCLIPModel(hf.XCLIPConfig(text_config=text)), tokenizer
    prompts = {"projection_dim": 16, "prompt_layers": 1, "prompt_num_attention_heads": 2}
    config = hf.XCLIPConfig(text_config=TINY_VISION | text, vision_config=TINY_VIDEO, **prompts)
    return hf.XCLIPModel(config), tokenizer


BUILDERS = {builder.__name__: builder for builder in (internvl, smolvlm, qwen3_vl, video_llama_3)}
# These have no family in the engine.
OTHER_BUILDERS = {builder.__name__: builder for builder in (qwen2_5_vl, llava_onevision, gemma3)}
ENCODER_BUILDERS = {builder.__name__: builder for builder in (siglip, siglip2, clip, xclip)}


def save_tiny(model_type: str, folder: Path, seed: int = 0) -> str:
    """Write a tiny model where `model.name` can point to it."""
    torch.manual_seed(seed)
    model, processor = (BUILDERS | OTHER_BUILDERS | ENCODER_BUILDERS)[model_type]()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
