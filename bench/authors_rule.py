#!/usr/bin/env python3
"""Repeats a finished run of adam_mini or fira with the authors' package, from the same weights on the same batches.

The run must be of a dense llama on one text of bytes. The authors' side has fp32 state and their own choice of
parameters, whatever the run's `state_dtype`, `fallback_roles`, `groups` and modifiers.
Needs `pip install adam-mini fira transformers safetensors`.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import yaml
from runs import make_parser, open_bench, refuse, run_process
from safetensors.torch import load_file
from torch import Tensor
from torch_model import Section, Transformer
from torch_optim import fused_adamw
from torch_train import rate_factor, read_bytes, samples_of, validation_loss

WORD = 2**64 - 1
DATA_ORDER = 2  # of Purpose in runtime/random.h


def mix(x: int) -> int:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB & WORD
    return x ^ x >> 31


def bits(key: int, index: int) -> int:
    return mix(key + (index + 1) * 0x9E3779B97F4A7C15 & WORD)


def sample_at(position: int, samples: int, seed: int) -> int:
    """lathe's shuffle, as in data/permutation.h."""
    epoch, x = divmod(position, samples)
    key, half = mix(seed), ((samples - 1).bit_length() + 1) // 2
    for label in (DATA_ORDER, epoch):
        key = mix(bits(key, label) ^ WORD)
    while True:
        for turn in range(8):
            left, right = divmod(x, 1 << half)
            x = right << half | (left ^ bits(key, right * 8 + turn)) % (1 << half)
        if x < samples:
            return x


def initial_weights(lathe: Path, config: Section) -> dict[str, Tensor]:
    """The checkpoint after a few steps too short to change a weight."""
    with tempfile.TemporaryDirectory(prefix="lathe-bench-") as folder:
        path, out = Path(folder) / "config.yaml", Path(folder) / "run"
        idle = {"optimizer": {"name": "sgd", "lr": 1e-30}, "schedule": {"name": "constant", "warmup_steps": 0}}
        train = {**config["train"], "steps": 3, "eval_tokens": 1024}
        path.write_text(yaml.safe_dump({**config, **idle, "out": str(out), "train": train}))
        run_process([lathe, "train", path], out / "metrics.jsonl")
        (file,) = out.glob("checkpoints/*/weights-*.safetensors")
        return load_file(file)


def by_lathe_name(model: Transformer) -> dict[str, Tensor]:
    """Views of the weights and of their gradients, cut as lathe's parameters are."""
    fused = {"qkv": ["attention.query", "attention.key", "attention.value"], "mlp.up": ["mlp.gate", "mlp.up"]}
    views = {}
    for name, weight in model.named_parameters():
        name, weight.grad = name.replace("attention_out", "attention.out"), torch.zeros_like(weight)
        names = next(([name.replace(key, part) for part in fused[key]] for key in fused if key in name), [name])
        rows = model.blocks[0].qkv_rows if "qkv" in name else len(weight) // len(names)
        for part, view, grad in zip(names, weight.detach().split(rows), weight.grad.split(rows), strict=True):
            views[part] = view.requires_grad_()
            view.grad = grad
    return views


def authors_optimizers(weights: dict[str, Tensor], config: Section) -> list[torch.optim.Optimizer]:
    rule, shape = config["optimizer"], config["model"]
    keys = {key: float(rule[key]) for key in ("lr", "eps", "weight_decay")} | {"betas": (rule["beta1"], rule["beta2"])}
    if rule["name"] == "adam_mini":
        from adam_mini import Adam_mini

        # The package reads a parameter's role from its name.
        names = (n.replace(".out.", ".wo.").replace("head", "lm_head").replace("mlp_norm", "norm") for n in weights)
        named = list(zip(names, weights.values(), strict=True))
        return [Adam_mini(named, **keys, dim=shape["dim"], n_heads=shape["heads"], verbose=False)]

    from fira import FiraAdamW

    matrices = {name: w for name, w in weights.items() if name.startswith("blocks.") and w.dim() == 2}
    group = {"params": [*matrices.values()], "proj_type": "std"}
    group |= {key: rule[key] for key in ("rank", "update_proj_gap", "alpha")}
    others = (w for name, w in weights.items() if name not in matrices)
    return [FiraAdamW([group], **keys, no_deprecation_warning=True), fused_adamw(others, rule["fallback"])]


def authors_losses(start: dict[str, Tensor], config: Section) -> Iterator[float]:
    """Each step's loss, and then the validation loss."""
    train, schedule = config["train"], dict(config["schedule"])
    if schedule["warmup_steps"] is None:
        schedule["warmup_steps"] = round(schedule["warmup_fraction"] * train["steps"])
    torch.set_num_threads(train["threads"] or torch.get_num_threads())
    model = Transformer(config["model"], train["seq_len"])
    weights = by_lathe_name(model)
    for name, weight in weights.items():
        weight.data.copy_(start[name])
    optimizers = authors_optimizers(weights, config)
    peak_rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    samples, size = samples_of(read_bytes(config["data"]["train"]), train["seq_len"]), train["batch_size"]

    for step in range(train["steps"]):
        chosen = [sample_at(step * size + i, len(samples), config["seed"]) for i in range(size)]
        loss = model(samples[chosen].long())
        loss.backward()
        if train["grad_clip"]:
            torch.nn.utils.clip_grad_norm_(model.parameters(), train["grad_clip"])
        for group, peak in peak_rates:
            group["lr"] = peak * rate_factor(schedule, step + 1, train["steps"])
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad(set_to_none=False)
        yield loss.item()
    yield validation_loss(lambda batch: model(batch.long()), config)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("run", type=Path, help="the run's folder")
    args = parser.parse_args()
    lathe = open_bench(args).lathe
    if not (args.run / "metrics.jsonl").is_file():
        refuse(f"{args.run} has no metrics.jsonl; give the folder of a finished run")
    config = yaml.safe_load((args.run / "config.yaml").read_text())
    if config["optimizer"]["name"] not in ("adam_mini", "fira"):
        refuse(f"{args.run} was trained with {config['optimizer']['name']}; give a run of adam_mini or fira")
    steps = [json.loads(line) for line in (args.run / "metrics.jsonl").read_text().splitlines()]
    if len(steps) != config["train"]["steps"] or "val_loss" not in steps[-1]:
        refuse(f"{args.run} has no final validation loss; give a finished run with data.val")

    ours = {str(step["step"]): step["loss"] for step in steps} | {"validation": steps[-1]["val_loss"]}
    shown = {"validation", *(str(2**power) for power in range(len(steps).bit_length()))}
    print(f"{'step':<10}{'lathe':>10}{'authors':>10}{'largest gap so far':>20}")
    largest = 0.0
    for (step, loss), theirs in zip(ours.items(), authors_losses(initial_weights(lathe, config), config), strict=True):
        largest = max(largest, abs(loss - theirs))
        if step in shown:
            print(f"{step:<10}{loss:>10.4f}{theirs:>10.4f}{largest:>20.1e}", flush=True)


if __name__ == "__main__":
    main()
