#!/usr/bin/env python3
"""Measures a run's speed alone, beside a second run, and beside a busy loop for each core."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from runs import BENCH, WARM_UP_STEPS, positive_int, shape_config


def speed(lathe: Path, config: Path, steps: int, runs: int = 1, loops: int = 0) -> float:
    """Sums the runs' mean tokens/s. A median would hide the steps that wait."""
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(loops)]
    try:
        with tempfile.TemporaryDirectory(prefix="lathe-bench-") as folder:
            outs = [Path(folder, str(run)) for run in range(runs)]
            command: list[str | Path] = [lathe, "train", config, "device=cpu", f"train.steps={steps}"]
            trainers = [subprocess.Popen([*command, f"out={out}"], stdout=subprocess.DEVNULL) for out in outs]
            if sum(trainer.wait() != 0 for trainer in trainers):
                sys.exit("error: a run failed")
            logs = [(out / "metrics.jsonl").read_text().splitlines()[WARM_UP_STEPS:] for out in outs]
            return sum(statistics.harmonic_mean([json.loads(line)["tokens_per_s"] for line in log]) for log in logs)
    finally:
        for loop in busy:
            loop.kill()
            loop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", help="a name from configs/bench, or a config's path")
    parser.add_argument("--lathe", type=Path, nargs="+", default=[BENCH.parent / "build" / "lathe"], help="each runs")
    parser.add_argument("--steps", type=positive_int, default=40)
    parser.add_argument("--rounds", type=positive_int, default=3)
    args = parser.parse_args()
    config = shape_config(args.shape)
    cases = [(1, 0), (2, 0), (1, len(os.sched_getaffinity(0)))]
    speeds: dict[tuple[Path, int, int], list[float]] = {}
    for _ in range(args.rounds):
        for runs, loops in cases:
            for lathe in args.lathe:
                speeds.setdefault((lathe, runs, loops), []).append(speed(lathe, config, args.steps, runs, loops))
    for lathe in args.lathe:
        alone, pair, crowded = (statistics.median(speeds[lathe, runs, loops]) for runs, loops in cases)
        print(f"{lathe}: {alone:,.0f} tokens/s alone; two runs {pair / alone:.2f}; beside loops {crowded / alone:.2f}")


if __name__ == "__main__":
    main()
