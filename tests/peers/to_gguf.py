"""Converts SmolLM2 (the Llama architecture, in bf16 safetensors) to an f16 GGUF file.

Usage: to_gguf.py REPOSITORY DOWNLOADS OUTPUT
"""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

Json = dict[str, Any]


def describe(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, chat_template: str) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = [gguf.TokenType.CONTROL if id in special else gguf.TokenType.NORMAL for id in range(len(vocabulary))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(kinds)
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat_template)


def add_tensors(writer: gguf.GGUFWriter, config: Json, weights: bytes) -> None:
    (header_bytes,) = struct.unpack("<Q", weights[:8])
    header = json.loads(weights[8 : 8 + header_bytes])
    header.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for key, about in header.items():
        name, (start, end) = names.get_name(key, try_suffixes=(".weight",)), about["data_offsets"]
        if about["dtype"] != "BF16" or name is None:
            sys.exit(f"{key} is not a bf16 tensor of the Llama architecture")
        halves = np.frombuffer(weights, "<u2", (end - start) // 2, 8 + header_bytes + start)
        tensor = (halves.astype("<u4") << 16).view("<f4").reshape(about["shape"])
        # llama.cpp wants the two halves of each rotary head interleaved.
        if count := heads.get(key.split(".")[-2]):
            tensor = tensor.reshape(count, 2, tensor.shape[0] // count // 2, -1).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(name, tensor.astype("f2") if tensor.ndim == 2 else tensor)


def main(repository: str, downloads: str, output: str) -> None:
    def fetch(name: str) -> bytes:
        return Path(hf_hub_download(repository, name, local_dir=downloads)).read_bytes()

    writer, config = gguf.GGUFWriter(output, "llama"), json.loads(fetch("config.json"))
    describe(writer, config)
    chat_template = json.loads(fetch("tokenizer_config.json"))["chat_template"]
    add_tokenizer(writer, json.loads(fetch("tokenizer.json")), chat_template)
    add_tensors(writer, config, fetch("model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
