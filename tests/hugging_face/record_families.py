"""Records the fixtures of families_test.cpp: a tiny random model of each further family, with all its switches on.

Run it with transformers 5, and then with transformers 4, which adds older/config.json to the cases that ask for it.
A case's expected.safetensors has its logits, and the losses and logits that three steps of SGD give.
"""

import copy
import importlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from record import BATCH, FIXTURES, LLAMA, SEQ_LEN, VOCAB, Tensors
from safetensors.torch import load_file, save_file

STEPS, LR = 3, 0.05  # the tests give lathe the same
FP8_BLOCK = (5, 7)  # divides no matrix

# transformers does not train the row of a pad_token_id.
BASE = {**LLAMA, "hidden_size": 8, "intermediate_size": 12, "head_dim": 8, "rope_theta": 100.0, "pad_token_id": None}
BIASED = {**BASE, "attention_bias": True}
WINDOW = {"sliding_window": 5, "use_sliding_window": True}
LINEAR = {"rope_type": "linear", "factor": 3.0}
# Of the four pairs, one stays, one is blended and two are slowed.
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, "beta_fast": 2.0, "beta_slow": 0.5}
STEP = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 1.0,
    "original_max_position_embeddings": 32,
}
GEMMA3 = BIASED | {
    "num_hidden_layers": 3,
    "sliding_window": 5,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 20.0,
    "rope_scaling": LINEAR,
    "query_pre_attn_scalar": 5,
    "final_logit_softcapping": 3.0,
}
NEOX = {key: value for key, value in BASE.items() if key not in {"head_dim", "num_key_value_heads", "rope_theta"}} | {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "rotary_pct": 0.55,
    "rotary_emb_base": 30.0,
}
EXPERTS = {
    "moe_intermediate_size": 4,
    "n_routed_experts": 6,
    "num_experts_per_tok": 3,
    "n_group": 3,
    "topk_group": 2,
    "n_shared_experts": 2,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.5,
}
DEEPSEEK = (BIASED | EXPERTS) | {
    "num_attention_heads": 2,
    "q_lora_rank": 6,
    "kv_lora_rank": 4,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 3,
    "v_head_dim": 5,
    "rms_norm_eps": 0.01,  # which the latent norms ignore
    "rope_scaling": YARN | {"mscale": 0.6, "mscale_all_dim": 1.4},
}
LLAMA4 = BIASED | {
    "num_hidden_layers": 4,
    "intermediate_size": 5,
    "intermediate_size_mlp": 12,
    "num_local_experts": 3,
    "num_experts_per_tok": 2,
    "interleave_moe_layer_step": 2,
    "no_rope_layer_interval": 3,
    "attention_chunk_size": 5,
    "floor_scale": 4,
    "attn_scale": 0.7,
    "rope_scaling": STEP,
}
QWEN3_MOE = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4, "mlp_only_layers": [1]}
VISION = {"hidden_size": 4, "num_hidden_layers": 0, "num_attention_heads": 1, "image_size": 4, "patch_size": 2}
LLAMA4_VISION = {"intermediate_size": 4, "vision_output_dim": 4, "projector_input_dim": 4, "projector_output_dim": 4}

Model = Any


def in_fp8(model: Model, folder: Path) -> tuple[Model, Tensors]:
    """Quantizes the saved blocks' matrices, and returns the model that the codes and scales stand for."""
    decoded = load_file(folder / "model.safetensors")
    stored = dict(decoded)
    for name in [name for name in decoded if "_proj" in name and name.endswith("weight")]:
        rows, cols = (torch.arange(size) // block for size, block in zip(decoded[name].shape, FP8_BLOCK, strict=True))
        # From scales that fill the range to scales that make most codes subnormal.
        scales = 0.004 * 5000 ** torch.rand(int(rows[-1]) + 1, int(cols[-1]) + 1)
        codes = (decoded[name] / scales[rows][:, cols]).to(torch.float8_e4m3fn)
        stored |= {name: codes, name + "_scale_inv": scales}
        decoded[name] = codes.float() * scales[rows][:, cols]
    save_file(decoded, folder / "model.safetensors", {"format": "pt"})
    model = copy.deepcopy(type(model).from_pretrained(folder, dtype=torch.float32))  # away from the file
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": FP8_BLOCK}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    return model, {}


def with_two_multi_token_layers(model: Model, folder: Path) -> tuple[Model, Tensors]:
    """Stores them as DeepSeek does, and returns their mean loss on the first batch."""
    mtp_layer = importlib.import_module("transformers.modeling_layers").MtpLayer  # which transformers 4 lacks
    stored = load_file(folder / "model.safetensors")
    inputs, targets = batches(token_stream())[0]
    body, positions = model.model, torch.arange(SEQ_LEN)[None]
    hidden, total = body(inputs).last_hidden_state, torch.tensor(0.0)
    for depth in (1, 2):
        number = len(body.layers) + depth - 1
        layer = randomized(mtp_layer(model.config, type(body.layers[0]), type(body.norm), number))
        embedded = body.embed_tokens(targets[:, depth - 1 :])
        hidden, at = hidden[:, : embedded.shape[1]], positions[:, : embedded.shape[1]]
        hidden = layer(embedded, hidden, body.rotary_emb(embedded, at), None, at, None)
        losses = cross_entropy(model.lm_head(hidden[:, :-1]), targets[:, depth:])
        total = total + losses * (SEQ_LEN - depth) / SEQ_LEN
        copies = {"embed_tokens.weight": body.embed_tokens.weight, "shared_head.head.weight": model.lm_head.weight}
        for name, tensor in (layer.state_dict() | copies).items():
            theirs = name.removeprefix("mtp_block.").replace("post_norm", "shared_head.norm")
            stored[f"model.layers.{number}.{theirs}"] = tensor.detach().bfloat16()
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return model, {"mtp_loss": total.detach() / 2}


@dataclass(frozen=True)
class Case:
    name: str
    model_type: str
    keys: dict[str, Any]
    has_older_config: bool = False
    is_as_in_memory: bool = False  # transformers 5 then renames tensors, and fuses experts
    finish: Callable[[Model, Path], tuple[Model, Tensors]] | None = None


CASES = [
    Case("qwen2", "qwen2", BASE | WINDOW | {"max_window_layers": 1, "rope_scaling": YARN}, has_older_config=True),
    Case("mistral", "mistral", BASE | {"sliding_window": 5, "rope_scaling": LINEAR}, has_older_config=True),
    Case("olmo2", "olmo2", BIASED, has_older_config=True),
    Case("gemma3", "gemma3_text", GEMMA3, has_older_config=True),
    Case(
        "smollm3",
        "smollm3",
        BIASED | WINDOW | {"num_hidden_layers": 3, "no_rope_layer_interval": 2, "mlp_bias": True},
        has_older_config=True,
    ),
    Case("gpt_neox", "gpt_neox", NEOX, has_older_config=True),
    Case("deepseek_v3", "deepseek_v3", DEEPSEEK, has_older_config=True),
    Case("llama4", "llama4_text", LLAMA4, has_older_config=True),
    Case("glm4_moe", "glm4_moe", BIASED | EXPERTS | {"use_qk_norm": True}, has_older_config=True),
    Case("qwen3_moe_sliding", "qwen3_moe", BIASED | WINDOW | QWEN3_MOE),
    Case("deepseek_v3_fp8", "deepseek_v3", DEEPSEEK, finish=in_fp8),
    Case(
        "deepseek_v3_mtp",
        "deepseek_v3",
        DEEPSEEK | {"q_lora_rank": None, "rope_interleave": False},
        is_as_in_memory=True,
        finish=with_two_multi_token_layers,
    ),
    Case("gemma3_vision", "gemma3", {"text_config": GEMMA3, "vision_config": VISION | {"intermediate_size": 4}}),
    Case("llama4_vision", "llama4", {"text_config": LLAMA4, "vision_config": VISION | LLAMA4_VISION}),
]


def token_stream() -> torch.Tensor:
    return torch.randint(VOCAB, (STEPS * BATCH * SEQ_LEN + 1,), generator=torch.Generator().manual_seed(2))


def batches(tokens: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return list(zip(tokens[:-1].view(STEPS, BATCH, -1), tokens[1:].view(STEPS, BATCH, -1), strict=True))


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def randomized(module: Model) -> Model:
    """Exact in bf16. The routing biases are negative, so that a masked score of 0 would beat the others."""
    is_gemma = type(module).__name__.startswith("Gemma")  # whose gains are 1 + w
    for name, tensor in module.state_dict().items():
        is_gain = tensor.dim() == 1 and name.endswith("weight") and not is_gemma
        mean = -1.0 if name.endswith("correction_bias") else float(is_gain)
        tensor.copy_((0.3 * torch.randn_like(tensor) + mean).bfloat16())
    return module.eval()


def config_of(case: Case) -> Any:  # noqa: ANN401
    return transformers.AutoConfig.for_model(case.model_type, **copy.deepcopy(case.keys))


def record(case: Case) -> None:
    torch.manual_seed(1)
    folder = FIXTURES / case.name
    shutil.rmtree(folder, ignore_errors=True)
    has_vision = "vision_config" in case.keys
    kind = transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM
    model = randomized(kind.from_config(config_of(case)))
    copy.deepcopy(model).bfloat16().save_pretrained(folder, save_original_format=not case.is_as_in_memory)
    (folder / "generation_config.json").unlink()
    model, expected = case.finish(model, folder) if case.finish else (model, {})

    tokens = token_stream()
    first = batches(tokens)[0][0]
    expected |= {"tokens": tokens.int(), "logits": model(first).logits.detach()}
    if case.finish is None and not has_vision:
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=LR), []
        for inputs, targets in batches(tokens):
            optimizer.zero_grad()
            losses.append(cross_entropy(model(inputs).logits, targets))
            losses[-1].backward()
            optimizer.step()
        expected |= {"loss": torch.stack(losses).detach(), "trained_logits": model(first).logits.detach()}
    save_file(expected, folder / "expected.safetensors", {"transformers": transformers.__version__})


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for each in CASES:
        if not transformers.__version__.startswith("4."):
            record(each)
        elif each.has_older_config:
            older = config_of(each)
            if each.name == "llama4":
                older.attention_bias = True  # which transformers 4 overrules
            older.save_pretrained(FIXTURES / each.name / "older")
