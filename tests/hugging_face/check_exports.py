"""Loads lathe's exports in the installed transformers, 4 or 5.

Each fixture is exported again, and must give the logits that were recorded. Then each architecture is trained from
scratch, and its export must give lathe's loss and tokenize as lathe does.
"""

import tempfile
from pathlib import Path

import torch
import transformers
from common import CHECKOUT, lathe, load, our_loss, require, their_loss, write_shard
from safetensors.torch import load_file

SEQ_LEN = 32
MODELS = [
    "arch: gpt2",
    "arch: gpt2, tie_embeddings: false",
    "arch: llama, kv_heads: 2, bias: true, rope_scaling: {original_seq_len: 16}",
    "arch: qwen3, head_dim: 16, tie_embeddings: true",
    "arch: mixtral, moe: {experts: 4}",
    "arch: qwen3_moe, moe: {experts: 4, top_k: 2, dense_layers: 1}",
    "arch: gpt2, activation: relu2, base_dim: 8, base_layers: 1",
    "arch: llama, activation: geglu, mlp_bias: true, rope_scaling: {kind: yarn, original_seq_len: 16, magnitude: 1.3}",
    "arch: llama, window: 5, local_layers: [0, 1]",
    "arch: llama, chunk: 5",
    "arch: llama, latent: {}, mtp: {layers: 1}",
    "arch: llama, rope_dim: 4, qkv_bias: true",
    "arch: llama, moe: {experts: 4, scores: sigmoid, bias_rate: 0.01}, base_dim: 8, base_layers: 1",
    "arch: qwen3, window: 5, local_layers: [1, 0], qkv_bias: true, out_bias: true",
    "arch: mixtral, window: 5, moe: {experts: 4}",
    "arch: qwen2",
    "arch: mistral, heads: 3, head_dim: 8, window: 0",
    "arch: olmo2, base_layers: 5",
    "arch: gemma3, window: 5, local_layers: [1, 0], base_dim: 8, base_layers: 1",
    "arch: gemma3, window: 0, activation: swiglu, tie_embeddings: false",
    "arch: smollm3, rope_layers: [0, 1]",
    "arch: gpt_neox, parallel_residual: false, tie_embeddings: true, qkv_bias: false, out_bias: false",
    "arch: deepseek_v3, moe: {experts: 4, top_k: 2}, attention_scale: 0.2, rope_scaling: {kind: yarn}, mtp: {}",
    "arch: llama4, moe: {experts: 4}, chunk: 0, qk_norm: false",
]
# transformers 4 masks groups of experts with 0, and has no biases in Llama 4.
ONLY_IN_5 = ("deepseek_v3", "glm4_moe", "llama4")


def check_fixture(fixture: Path, scratch: Path) -> None:
    lathe("export", fixture, "--to", scratch / fixture.name)
    expected = load_file(fixture / "expected.safetensors")
    shape = expected["logits"].shape[:2]
    with torch.no_grad():
        logits = load(scratch / fixture.name)(expected["tokens"][: shape.numel()].view(shape).long()).logits
    error = (logits - expected["logits"]).abs().max().item()
    require(error < 1e-5, f"{fixture.name}: logits within {error:.1e}")


def check_trained(keys: str, scratch: Path) -> None:
    scratch.mkdir()
    text = CHECKOUT / "README.md"
    (scratch / "run.yaml").write_text(
        f"out: {scratch / 'run'}\n"
        "model: {layers: 2, dim: 32, heads: 4, init_std: 0.1}\n"
        f"data: {{train: {text}}}\n"
        f"train: {{steps: 10, seq_len: {SEQ_LEN}, batch_size: 2}}\n"
    )
    lathe("train", scratch / "run.yaml", f"model={{{keys}}}")
    lathe("export", scratch / "run", "--to", scratch / "exported")

    ids = list(text.read_bytes()[: 2 * SEQ_LEN + 1])
    write_shard(scratch / "val.bin", ids)
    theirs = their_loss(load(scratch / "exported"), ids, SEQ_LEN)
    error = abs(our_loss(scratch / "run", scratch / "val.bin", SEQ_LEN) - theirs)
    require(error < 1e-5, f"{keys}: loss within {error:.1e}")

    kind = transformers.PreTrainedTokenizerFast if keys == "arch: qwen2" else transformers.AutoTokenizer
    tokenizer = kind.from_pretrained(scratch / "exported")
    sample = "Cafe\u0301 , 12 \u4e16\n\tend"
    encoded = tokenizer(sample).input_ids
    require(encoded == list(sample.encode()) and tokenizer.decode(encoded) == sample, "  and its tokenizer gives bytes")
    require(set(tokenizer(sample)) == {"input_ids", "attention_mask"}, "  and nothing that the model would misread")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    print(f"transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for each in sorted((Path(__file__).parent / "fixtures").iterdir()):
            if not (transformers.__version__.startswith("4.") and each.name.startswith(ONLY_IN_5)):
                check_fixture(each, Path(folder))
        for number, model_keys in enumerate(MODELS):
            check_trained(model_keys, Path(folder) / str(number))
