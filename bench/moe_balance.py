#!/usr/bin/env python3
"""Trains configs/moe.yaml with each way of balancing the experts, and with fp32 moments, and compares the runs."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from runs import BENCH, make_parser, refuse, run_process

CONFIG = BENCH.parent / "configs" / "moe.yaml"
VARIANTS = {
    "no balancing": ["model.moe={bias_rate: 0, aux_loss: 0}"],
    "aux_loss: 0.01": ["model.moe={bias_rate: 0, aux_loss: 0.01}"],
    "bias": [],
    "bias, fp32 moments": ["optimizer.state_dtype=fp32"],
}
WINDOW = 25  # steps


def state_bytes(lathe: Path, settings: list[str]) -> int:
    plan = subprocess.check_output([lathe, "plan", CONFIG, *settings, "--world-size", "1", "--json"])
    return int(json.loads(plan)["ranks"][0]["state_bytes"])


def windows(values: list[float]) -> list[float]:
    return [statistics.mean(values[first : first + WINDOW]) for first in range(0, len(values), WINDOW)]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every run, as in data.train=book.txt")
    args = parser.parse_args()
    if not args.lathe.is_file():
        refuse(f"{args.lathe} is not a program; build lathe, or give its path with --lathe")

    curves = {}
    print(f"{'run':<20}{'max_load':>10}{'val_loss':>10}{'state MB':>10}")
    for name, changes in VARIANTS.items():
        settings = [*args.overrides, *changes, f"device={args.device}"]
        with tempfile.TemporaryDirectory(prefix="lathe-bench-") as out:
            command = [args.lathe, "train", CONFIG, *settings, f"out={json.dumps(out)}"]
            run = run_process(command, Path(out) / "metrics.jsonl")
        curves[name] = windows([step["loss"] for step in run.steps])
        load = statistics.mean(step["max_load"] for step in run.steps[-WINDOW:])
        megabytes = state_bytes(args.lathe, settings) / 1e6
        print(f"{name:<20}{load:>10.2f}{run.last('val_loss'):>10.3f}{megabytes:>10.1f}", flush=True)
    gap = max(abs(ours / exact - 1) for ours, exact in zip(curves["bias"], curves["bias, fp32 moments"], strict=True))
    print(f"bf16 moments against fp32: the loss, as means of {WINDOW} steps, differs by at most {gap:.2%}")


if __name__ == "__main__":
    main()
