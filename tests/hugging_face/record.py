"""Records what transformers and PyTorch compute from tiny random models, as the fixtures of this folder's tests.

Run it once with transformers 5 and once with transformers 4: each rewrites its own cases. A case's folder is what
save_pretrained wrote, plus expected.safetensors. Those that are trained also have the first step's gradients and the
final weights, each saved as a model.
"""

import copy
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).resolve().parent / "fixtures"
# The tests give lathe the same.
STEPS, BATCH, SEQ_LEN = 10, 2, 12
LR, BETAS, EPS, WEIGHT_DECAY, CLIP = 3e-3, (0.9, 0.95), 1e-6, 0.1, 1.0
VOCAB = 67  # lathe pads it

COMMON = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2}
GPT2 = {"n_layer": 2, "n_embd": 16, "n_head": 2, "n_inner": 24, "n_positions": 16, **COMMON}
LLAMA = {
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 64,
    **COMMON,
}
# With heads of 8 and a theta of 100, one wavelength stays, one is blended and two are stretched.
LLAMA3 = {
    **LLAMA,
    "head_dim": 8,
    "rope_theta": 100.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    },
}
QWEN3 = {**LLAMA, "head_dim": 6}
ROUTING = {"num_experts_per_tok": 2, "router_aux_loss_coef": 0.05}
MIXTRAL = {**LLAMA, **ROUTING, "num_local_experts": 4, "intermediate_size": 8}
QWEN3_MOE = {**QWEN3, **ROUTING, "num_experts": 4, "moe_intermediate_size": 8}

Tensors = dict[str, torch.Tensor]


def as_first_gpt2(tensors: Tensors) -> Tensors:
    """No prefix, and the attention masks are stored."""
    tensors = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    for layer in range(GPT2["n_layer"]):
        tensors[f"h.{layer}.attn.bias"] = torch.ones(1, 1, 16, 16, dtype=torch.bool).tril()
        tensors[f"h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    return tensors


def with_head_and_frequencies(tensors: Tensors) -> Tensors:
    return {
        **tensors,
        "lm_head.weight": tensors["model.embed_tokens.weight"].clone(),
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4),
    }


def with_head_for_embedding(tensors: Tensors) -> Tensors:
    """As safetensors' save_model stores a tied weight."""
    return {name.replace("model.embed_tokens", "lm_head"): tensor for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Case:
    name: str
    version: int  # of transformers
    model_type: str
    keys: dict[str, Any]
    is_trained: bool = False
    dtype: torch.dtype = torch.float32
    saving: dict[str, Any] = field(default_factory=dict)
    rewrite: Callable[[Tensors], Tensors] | None = None


TIED = {"tie_word_embeddings": True}
FUSED = {"save_original_format": False}
CASES = [
    Case("gpt2", 5, "gpt2", GPT2, is_trained=True),
    Case("llama", 5, "llama", LLAMA3, is_trained=True),
    Case("qwen3", 5, "qwen3", QWEN3 | TIED, is_trained=True),
    Case("mixtral", 5, "mixtral", MIXTRAL, is_trained=True),
    Case("qwen3_moe", 5, "qwen3_moe", QWEN3_MOE | {"mlp_only_layers": [0], "num_hidden_layers": 3}, is_trained=True),
    Case("llama_biased", 5, "llama", LLAMA | {"attention_bias": True, "mlp_bias": True}, dtype=torch.float16),
    Case("mixtral_fused", 5, "mixtral", MIXTRAL, dtype=torch.bfloat16, saving=FUSED),
    Case("qwen3_moe_fused", 5, "qwen3_moe", QWEN3_MOE, dtype=torch.bfloat16, saving=FUSED),
    Case("v4_gpt2", 4, "gpt2", GPT2 | {"n_inner": None}, dtype=torch.float16, rewrite=as_first_gpt2),
    Case("v4_llama", 4, "llama", LLAMA3 | TIED, dtype=torch.bfloat16, rewrite=with_head_and_frequencies),
    Case("v4_qwen3", 4, "qwen3", QWEN3 | TIED, dtype=torch.bfloat16, rewrite=with_head_for_embedding),
    Case("v4_mixtral", 4, "mixtral", MIXTRAL, dtype=torch.bfloat16, saving={"max_shard_size": "6KB"}),
    Case("v4_qwen3_moe", 4, "qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True}, dtype=torch.float16),
]


def random_model(case: Case) -> torch.nn.Module:
    """Weights large enough for every one to show in the logits, and exact in the case's type."""
    config = transformers.AutoConfig.for_model(case.model_type, **copy.deepcopy(case.keys))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()  # no dropout
    with torch.no_grad():
        for name, param in model.named_parameters():
            is_gain = param.dim() == 1 and name.endswith("weight")
            param.copy_((0.3 * torch.randn_like(param) + is_gain).to(case.dtype))
    return model


def save_weights(model: torch.nn.Module, folder: Path) -> None:
    model.save_pretrained(folder)
    for path in folder.glob("*.json"):
        path.unlink()


def train(model: torch.nn.Module, tokens: torch.Tensor, folder: Path) -> Tensors:
    matrices = [param for param in model.parameters() if param.dim() > 1]
    vectors = [param for param in model.parameters() if param.dim() == 1]
    groups = [{"params": matrices, "weight_decay": WEIGHT_DECAY}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, lr=LR, betas=BETAS, eps=EPS)
    aux_weight = getattr(model.config, "router_aux_loss_coef", 0.0)
    log: dict[str, list[float]] = {"loss": [], "total": [], "grad_norm": []}
    batches = zip(tokens[:-1].view(STEPS, BATCH, -1), tokens[1:].view(STEPS, BATCH, -1), strict=True)
    for step, (inputs, targets) in enumerate(batches):
        output = model(inputs, output_router_logits=True) if aux_weight else model(inputs)
        loss = torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), targets.flatten())
        total = loss + aux_weight * output.aux_loss if aux_weight else loss
        optimizer.zero_grad()
        total.backward()
        if step == 0:
            gradients = copy.deepcopy(model)
            for target, param in zip(gradients.parameters(), model.parameters(), strict=True):
                target.data.copy_(param.grad)
            save_weights(gradients, folder / "gradients")
        log["loss"].append(loss.item())
        log["total"].append(total.item())
        log["grad_norm"].append(torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP).item())
        optimizer.step()
    save_weights(model, folder / "trained")
    return {key: torch.tensor(values) for key, values in log.items()}


def record(case: Case) -> None:
    torch.manual_seed(1)
    folder = FIXTURES / case.name
    shutil.rmtree(folder, ignore_errors=True)
    model = random_model(case)
    copy.deepcopy(model).to(case.dtype).save_pretrained(folder, **case.saving)
    (folder / "generation_config.json").unlink()
    if case.rewrite:
        path = folder / "model.safetensors"
        save_file(case.rewrite(load_file(path)), path, {"format": "pt"})

    tokens = torch.randint(VOCAB, ((STEPS if case.is_trained else 1) * BATCH * SEQ_LEN + 1,))
    expected = {"tokens": tokens.int(), "logits": model(tokens[: BATCH * SEQ_LEN].view(BATCH, -1)).logits.detach()}
    if case.is_trained:
        expected |= train(model, tokens, folder)
    save_file(expected, folder / "expected.safetensors", {"transformers": transformers.__version__})


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for each in CASES:
        if transformers.__version__.startswith(f"{each.version}."):
            record(each)
            print(f"recorded {each.name}")
