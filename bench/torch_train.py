#!/usr/bin/env python3
"""Repeats a lathe run in PyTorch, and writes its metrics in the form of metrics.jsonl."""

import argparse
import importlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import yaml
from torch import Tensor
from torch_model import Section, Transformer
from torch_optim import make_optimizers


def samples_of(tokens: Tensor, seq_len: int) -> Tensor:
    """[samples, T + 1]: each sample starts on the last token of the one before."""
    return tokens.unfold(0, seq_len + 1, seq_len)


def read_bytes(paths: str | list[str]) -> Tensor:
    text = b"".join(Path(path).read_bytes() for path in ([paths] if isinstance(paths, str) else paths))
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def training_batches(config: Section) -> Iterator[Tensor]:
    count = config["data"].get("synthetic_tokens")
    tokens = torch.randint(config["model"]["vocab_size"], (count,)) if count else read_bytes(config["data"]["train"])
    samples = samples_of(tokens, config["train"]["seq_len"])
    size = config["train"]["batch_size"]
    while True:
        order = torch.randperm(len(samples))
        for first in range(0, len(order) - size + 1, size):
            yield samples[order[first : first + size]]


def rate_factor(schedule: Section, step: int, steps: int) -> float:
    """The share of the peak learning rate at `step`, counted from 1."""
    warmup = schedule["warmup_steps"]
    if schedule["name"] not in ("constant", "linear") or float(schedule.get("final_lr_fraction") or 0):
        raise ValueError("schedule: the PyTorch peer has only constant, and linear down to 0")
    if step <= warmup:
        return step / warmup
    return 1.0 if schedule["name"] == "constant" else (steps - step + 1) / (steps - warmup)


@torch.no_grad()
def validation_loss(loss_of: Callable[[Tensor], Tensor], config: Section) -> float:
    train = config["train"]
    samples = samples_of(read_bytes(config["data"]["val"])[: train["eval_tokens"] + 1], train["seq_len"])
    return sum(loss_of(batch).item() * len(batch) for batch in samples.split(train["micro_batch_size"])) / len(samples)


def spread(model: Transformer, method: str) -> torch.nn.Module:
    """The model under one of PyTorch's data-parallel methods, on CPU ranks."""
    if method == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    fsdp = importlib.import_module("torch.distributed.fsdp")  # imported here, to save memory in other runs
    mesh = torch.distributed.init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    for module in (*model.blocks, model):
        fsdp.fully_shard(module, mesh=mesh)
    return model


def resident_bytes(model: Transformer, optimizers: list[torch.optim.Optimizer]) -> int:
    """The bytes of the weights, their gradients and the optimizers' state."""
    states = [state for optimizer in optimizers for state in optimizer.state.values()]
    states += [
        state for optimizer in optimizers for group in optimizer.param_groups for state in group.get("states", ())
    ]
    tensors = (*model.parameters(), *model.parameters(), *(x for state in states for x in state.values()))
    return sum(x.numel() * x.element_size() for x in tensors)


def train_steps(config: Section, device: str, compile_model: bool, parallel: str | None) -> Iterator[dict[str, float]]:
    train, on_gpu = config["train"], device == "cuda"
    bf16 = train["precision"] == "bf16" or (train["precision"] == "auto" and on_gpu)
    if train["recompute"]:
        raise ValueError("train.recompute: the PyTorch peer keeps all its activations")
    if train.get("threads"):
        torch.set_num_threads(train["threads"])
    torch.manual_seed(config["seed"])
    model = Transformer(config["model"], train["seq_len"]).to(device)
    forward = spread(model, parallel) if parallel else model
    forward = torch.compile(forward) if compile_model else forward
    rank, ranks = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if parallel else (0, 1)
    optimizers = make_optimizers(model, config["optimizer"])
    peak_rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    batches = training_batches(config)

    def loss_of(samples: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            return forward(samples.to(device, torch.long))

    def clock() -> float:
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    for step in range(1, train["steps"] + 1):
        start = clock()
        micro_batches = next(batches).split(train["micro_batch_size"])[rank::ranks]
        loss = torch.zeros((), device=device)
        for samples in micro_batches:
            share = loss_of(samples) / len(micro_batches)
            share.backward()
            loss += share.detach()
        clip_start = clock()
        if float(train["grad_clip"]):
            torch.nn.utils.clip_grad_norm_(model.parameters(), float(train["grad_clip"]), foreach=True)
        for group, peak in peak_rates:
            group["lr"] = peak * rate_factor(config["schedule"], step, train["steps"])
        update_start = clock()
        for optimizer in optimizers:
            optimizer.step()
        update_end = clock()
        model.zero_grad()
        seconds = clock() - start

        metrics = {
            "step": step,
            "loss": loss.item(),
            "tokens_per_s": train["batch_size"] * train["seq_len"] / seconds,
            "step_ms": 1e3 * seconds,
            "clip_ms": 1e3 * (update_start - clip_start),
            "optimizer_ms": 1e3 * (update_end - update_start),
        }
        metrics["resident_bytes"] = resident_bytes(model, optimizers)
        if on_gpu:
            metrics["peak_memory_bytes"] = torch.cuda.max_memory_allocated()
        if step == train["steps"] and config["data"].get("val"):
            metrics["val_loss"] = validation_loss(loss_of, config)
        yield metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml in a run's folder")
    parser.add_argument("metrics", type=Path, help="the file to write")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--parallel", choices=("ddp", "fsdp2"), help="run as rank $RANK of $WORLD_SIZE, over gloo")
    args = parser.parse_args()
    if args.parallel:
        meeting_place = (args.metrics.parent / f"{args.parallel}.store").resolve().as_uri()
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        torch.distributed.init_process_group("gloo", meeting_place, rank=rank, world_size=ranks)
    with args.metrics.open("w") as file:
        for metrics in train_steps(yaml.safe_load(args.config.read_text()), args.device, args.compile, args.parallel):
            print(json.dumps(metrics), file=file)


if __name__ == "__main__":
    main()
