#!/usr/bin/env python3
"""Prints tests/data_files/diagnostics/expected.jsonl: the diagnostics of that run's second step, by NumPy in fp64.

lathe gives only the weights before and after the step, with its diagnostics off. The PyTorch peer records the
residual streams, the queries and keys, and each sample's gradient.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import yaml
from safetensors.torch import load_file
from torch import Tensor
from torch_model import Section, Transformer
from torch_train import read_bytes, samples_of

CASE = Path(__file__).resolve().parent.parent / "tests" / "data_files" / "diagnostics"
FROZEN = ("embedding.weight", "final_norm.weight")
Weights = dict[str, Tensor]


def load_peer(config: Section, weights: Weights) -> Transformer:
    state = {name: value for name, value in weights.items() if "norm" in name or not name.startswith("blocks.")}
    for layer in range(config["model"]["layers"]):
        at = f"blocks.{layer}."
        state[f"{at}qkv.weight"] = torch.cat([weights[f"{at}attention.{x}.weight"] for x in ("query", "key", "value")])
        state[f"{at}attention_out.weight"] = weights[f"{at}attention.out.weight"]
        state[f"{at}mlp.router.weight"] = weights[f"{at}moe.router.weight"]
        stacks = (weights[f"{at}moe.experts.{x}.weight"] for x in ("gate", "up", "down"))
        for expert, (gate, up, down) in enumerate(zip(*stacks, strict=True)):
            state[f"{at}mlp.experts.{expert}.up.weight"] = torch.cat((gate, up))
            state[f"{at}mlp.experts.{expert}.down.weight"] = down
    model = Transformer(config["model"], config["train"]["seq_len"])
    model.load_state_dict({**model.state_dict(), **state})
    return model.double()


def of_layers(model: Transformer, batch: Tensor) -> dict[str, list[float]]:
    streams = []
    for block in model.blocks:
        block.register_forward_hook(lambda _block, _inputs, outputs: streams.append(outputs[0].detach().numpy()))
    attend = torch.nn.functional.scaled_dot_product_attention
    with mock.patch("torch.nn.functional.scaled_dot_product_attention", wraps=attend) as attention, torch.no_grad():
        model(batch)
    largest = []
    for call in attention.call_args_list:
        q, k = (x.numpy() for x in call.args[:2])  # [B, heads, T, D]
        logits = q @ np.repeat(k, q.shape[1] // k.shape[1], axis=1).swapaxes(2, 3) / np.sqrt(q.shape[3])
        largest.append(logits[..., np.tri(q.shape[2], dtype=bool)].max())
    return {"activation_rms": [np.sqrt(np.mean(x**2)) for x in streams], "max_logit": largest}


def of_param(before: Tensor, after: Tensor, is_frozen: bool) -> dict[str, float]:
    old, new = before.double().numpy(), after.double().numpy()
    values = {} if is_frozen else {"update_over_weight": float(np.linalg.norm(new - old) / np.linalg.norm(old))}
    if new.ndim > 1:
        singular = np.linalg.svd(new, compute_uv=False)  # for a stack, a row for each expert
        values["spectral_norm"] = singular.max()
        values["stable_rank"] = np.mean((singular**2).sum(axis=-1) / singular[..., 0] ** 2)
    return values


def of_noise(model: Transformer, batch: Tensor) -> dict[str, float]:
    """By equation A.2 of arXiv:1812.06162."""
    trained = [value for name, value in model.named_parameters() if name not in FROZEN]
    by_sample = (torch.autograd.grad(model(sample[None]), trained) for sample in batch)
    gradients = np.stack([torch.cat([x.flatten() for x in parts]).numpy() for parts in by_sample])
    halves = np.split(gradients, [len(gradients) // 2])
    small_square = np.average([np.sum(half.mean(axis=0) ** 2) for half in halves], weights=[len(x) for x in halves])
    big_square = np.sum(gradients.mean(axis=0) ** 2)
    big = batch[:, 1:].numel()
    small = big / 2
    square = (big * big_square - small * small_square) / (big - small)
    trace = (small_square - big_square) / (1 / small - 1 / big)
    return {"gradient_square": square, "trace": trace, "scale": trace / square}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lathe", type=Path, default=Path("build/lathe"))
    lathe = parser.parse_args().lathe
    with tempfile.TemporaryDirectory(prefix="lathe-diagnostics-") as folder:
        run = Path(folder) / "run"
        settings = [f"out={run}", f"data.train={CASE / 'train.txt'}", "train.diagnostics_every=0"]
        subprocess.run([lathe, "train", CASE / "run.yaml", *settings], check=True, stdout=subprocess.DEVNULL)
        config = yaml.safe_load((run / "config.yaml").read_text())
        before, after = (load_file(path) for path in sorted(run.glob("checkpoints/step_*/weights-*.safetensors")))

    size, seq_len = config["train"]["batch_size"], config["train"]["seq_len"]
    batch = samples_of(read_bytes(str(CASE / "train.txt")), seq_len)[size : 2 * size].long()
    model = load_peer(config, before)
    params = {name: of_param(before[name], after[name], name in FROZEN) for name in sorted(before)}
    line: dict[str, Any] = {"step": 2, "tokens": 2 * size * seq_len, "layers": of_layers(model, batch)}
    line["params"] = {name: values for name, values in params.items() if values}
    line["noise"] = of_noise(model, batch)
    print(json.dumps(line))


if __name__ == "__main__":
    main()
