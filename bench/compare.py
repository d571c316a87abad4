#!/usr/bin/env python3
"""Trains each shape in lathe and in PyTorch, in turn, and prints their speed, their memory and the ratios."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from runs import Bench, Run, make_parser, open_bench, positive_int, refuse, shape_config

# This run allocates almost nothing, so it shows the memory of the program and its libraries.
EMPTY_RUN = ["model={layers: 1, dim: 16, heads: 1, hidden: 16}", "train={steps: 3, seq_len: 8}"]
# A mode of PyTorch with less than this share of the other's speed in the first round is not run again.
WORTH_REPEATING = 0.75


@dataclass(frozen=True)
class Metrics:
    tokens_per_s: float  # the median of the rounds
    tokens_per_s_by_round: list[float]
    peak_memory_bytes: int  # resident memory on a CPU, tensor memory on a GPU
    working_memory_bytes: int  # the peak without the weights, gradients and optimizer state


def peak_memory(run: Run, device: str) -> int:
    return int(run.last("peak_memory_bytes")) if device == "cuda" else run.peak_rss_bytes


def summarise(runs: Sequence[Run], device: str, resident_bytes: int) -> Metrics:
    speeds = [run.median("tokens_per_s") for run in runs]
    memory = int(statistics.median(peak_memory(run, device) for run in runs))
    return Metrics(statistics.median(speeds), speeds, memory, memory - resident_bytes)


def run_rounds(bench: Bench, config: Path, modes: list[str], rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {side: [] for side in ("lathe", *modes)}
    for _ in range(rounds):
        results = bench.run_all(config, (), [mode == "compiled" for mode in modes])
        for side, run in zip(("lathe", *modes), results, strict=True):
            runs[side].append(run)
        speeds = {mode: runs[mode][0].median("tokens_per_s") for mode in modes}
        modes = [mode for mode in modes if speeds[mode] >= WORTH_REPEATING * max(speeds.values())]
    return runs


def print_row(shape: str, *cells: str) -> None:
    print(f"{shape:<10}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("shapes", nargs="+", metavar="SHAPE", help="a name from configs/bench, or a config's path")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--compile", action="store_true", help="run PyTorch under torch.compile")
    peers.add_argument("--both", action="store_true", help="run it eager and compiled, and compare with the better")
    parser.add_argument("--rounds", type=positive_int, default=1, help="runs of each side (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the metrics here")
    args = parser.parse_args()
    bench = open_bench(args)
    configs = {shape: shape_config(shape) for shape in args.shapes}
    if args.json and not args.json.parent.is_dir():
        refuse(f"--json: there is no folder {args.json.parent}; create it first")

    modes = ["eager", "compiled"] if args.both else ["compiled" if args.compile else "eager"]
    empty = dict.fromkeys(("lathe", *modes), 0)
    if args.device == "cpu":  # on a GPU only tensors count
        empty_runs = bench.run_all(shape_config("tiny"), EMPTY_RUN, [mode == "compiled" for mode in modes])
        empty = {side: run.peak_rss_bytes for side, run in zip(empty, empty_runs, strict=True)}
    report = {"device": args.device, "compile": args.compile, "empty_run_bytes": empty, "shapes": {}}
    ratios = []
    speed_titles = (f"{side} tok/s" for side in empty)
    print_row("shape", *speed_titles, "speed ratio", "lathe MB", "PyTorch MB", "working ratio")
    for shape, config in configs.items():
        runs = run_rounds(bench, config, modes, args.rounds)
        resident = int(runs[modes[0]][0].last("resident_bytes"))
        sides = {side: summarise(runs[side], args.device, resident) for side in runs}
        ours, *theirs = sides.values()
        fastest = max(theirs, key=lambda side: side.tokens_per_s)
        smallest = min(theirs, key=lambda side: side.working_memory_bytes)
        ratios.append(ours.tokens_per_s / fastest.tokens_per_s)
        working = ours.working_memory_bytes / max(1, smallest.working_memory_bytes)
        speeds = (f"{side.tokens_per_s:,.0f}" for side in sides.values())
        sizes = (f"{x.peak_memory_bytes / 1e6:,.0f} ({x.working_memory_bytes / 1e6:,.0f})" for x in (ours, smallest))
        print_row(Path(shape).stem, *speeds, f"{ratios[-1]:.2f}", *sizes, f"{working:.2f}")
        report["shapes"][shape] = {
            **{side: asdict(metrics) for side, metrics in {**sides, "pytorch": fastest}.items()},
            "speed_ratio": ratios[-1],
            "memory_ratio": ours.peak_memory_bytes / fastest.peak_memory_bytes,
            "working_memory_ratio": working,
        }
        if args.json:  # after every shape, so that a later failure loses nothing
            args.json.write_text(json.dumps(report, indent=2) + "\n")
    empties = ", ".join(f"{side} {size / 1e6:,.0f} MB" for side, size in empty.items())
    print("in brackets, the working memory: all but weights, gradients and optimizer state")
    if args.device == "cpu":
        print(f"of that, an empty run takes: {empties}")
    if len(ratios) > 1:
        print(f"geometric mean of the speed ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
