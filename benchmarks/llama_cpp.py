"""Serve a loaded SmolVLM2 with llama.cpp. It needs `llama-server` on the path, and the `gguf` package."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch

from benchmarks.processes import answers, free_port, wait_for

CHAT = ["--no-jinja", "--chat-template", "smolvlm"]  # The converted files hold no template.


@contextlib.contextmanager
def llama_server(family, kind, extra):
    """Convert the model, serve it on loopback, and give the address."""
    port, threads = free_port(), torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        write_language_model(family, language := Path(folder, "language.gguf"), kind)
        write_vision_tower(family, vision := Path(folder, "vision.gguf"), kind)
        options = f"--host 127.0.0.1 --port {port} --threads {threads} --parallel 1 --ctx-size 4096 --offline"
        command = ["llama-server", "--model", language, "--mmproj", vision, *options.split(), *extra]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(lambda: server.poll() is not None or answers(f"http://127.0.0.1:{port}/health"))
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()


def write_language_model(family, file, kind):
    """`kind` names the format of the matrices, such as F16 or Q8_0."""
    config, tokenizer = family.language.config, family.tokenizer
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    added = set(tokenizer.get_added_vocab())
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in added else gguf.TokenType.NORMAL for t in tokens])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)

    weights = {f"model.{name}": tensor for name, tensor in family.language.state_dict().items()}
    weights["lm_head.weight"] = family.model.get_output_embeddings().weight
    for name in [name for name in weights if name.endswith(("q_proj.weight", "k_proj.weight"))]:
        # transformers rotates the two halves of a head against each other, and llama.cpp neighbouring pairs.
        halves = weights[name].unflatten(0, (-1, 2, config.head_dim // 2))
        weights[name] = halves.transpose(1, 2).flatten(0, 2)
    _write(writer, weights, gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers), kind)


def write_vision_tower(family, file, kind):
    config, images = family.model.config.vision_config, family.processor.image_processor
    writer = gguf.GGUFWriter(file, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(family.language.config.hidden_size)
    writer.add_vision_projector_scale_factor(family.model.config.scale_factor)
    writer.add_vision_image_size(config.image_size)
    writer.add_vision_preproc_image_size(0)  # A frame is one picture, with no tiles beside it.
    writer.add_vision_patch_size(config.patch_size)
    writer.add_vision_embedding_length(config.hidden_size)
    writer.add_vision_feed_forward_length(config.intermediate_size)
    writer.add_vision_block_count(config.num_hidden_layers)
    writer.add_vision_head_count(config.num_attention_heads)
    writer.add_vision_attention_layernorm_eps(config.layer_norm_eps)
    writer.add_vision_image_mean(list(images.image_mean))
    writer.add_vision_image_std(list(images.image_std))
    writer.add_vision_use_gelu(True)
    weights = family.model.state_dict()
    weights = {name: weights[name] for name in weights if ".vision_model." in name or ".connector." in name}
    _write(writer, weights, gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config.num_hidden_layers), kind)


def _write(writer, weights, names, kind):
    kind = gguf.GGMLQuantizationType[kind]
    for name, tensor in weights.items():
        theirs, values = names.get_name(name, try_suffixes=(".weight", ".bias")), tensor.detach().numpy()
        if values.ndim == 2 and "position" not in name:
            writer.add_tensor(theirs, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
        else:
            writer.add_tensor(theirs, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
