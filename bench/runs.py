"""Runs one configuration in lathe and then in PyTorch, each as a process of its own, and reads their metrics."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

BENCH = Path(__file__).resolve().parent
CONFIGS = BENCH.parent / "configs" / "bench"
# These steps allocate, fault pages in and compile.
WARM_UP_STEPS = 2


def refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


@dataclass(frozen=True)
class Run:
    steps: list[dict[str, float]]
    peak_rss_bytes: int

    def median(self, key: str, without: Sequence[int] = ()) -> float:
        return statistics.median(step[key] for step in self.steps[WARM_UP_STEPS:] if step["step"] not in without)

    def last(self, key: str) -> float:
        return self.steps[-1][key]


def run_process(command: Sequence[str | Path], metrics: Path) -> Run:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        if process.returncode != 0:
            sys.exit(f"{log.read()}\nerror: `{' '.join(map(str, command))}` ended with status {process.returncode}")
        sys.stderr.writelines(line for line in log if line.startswith("warning: "))  # such as of a slower path
    steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    if len(steps) <= WARM_UP_STEPS:
        refuse(f"train.steps = {len(steps)} leaves nothing to time; use more than {WARM_UP_STEPS}")
    return Run(steps, usage.ru_maxrss * 1024)


@dataclass(frozen=True)
class Bench:
    lathe: Path
    device: str

    def run_both(self, config: Path, overrides: Sequence[str] = (), compile_peer: bool = False) -> tuple[Run, Run]:
        """lathe's run and PyTorch's."""
        ours, peer = self.run_all(config, overrides, [compile_peer])
        return ours, peer

    def run_all(self, config: Path, overrides: Sequence[str], compiled: Sequence[bool]) -> list[Run]:
        """lathe's run, then one of PyTorch's for each of `compiled`, which read lathe's resolved configuration."""
        with tempfile.TemporaryDirectory(prefix="lathe-bench-") as folder:
            out, peer_metrics = Path(folder) / "run", Path(folder) / "peer.jsonl"
            settings = [*overrides, f"device={self.device}", f"out={json.dumps(str(out))}"]
            runs = [run_process([self.lathe, "train", config, *settings], out / "metrics.jsonl")]
            if self.device == "cuda":  # PyTorch may take minutes to compile, or fail
                print(f"{config.stem}: lathe makes {runs[0].median('tokens_per_s'):,.0f} tokens/s", flush=True)
            peer: list[str | Path] = [sys.executable, BENCH / "torch_train.py", out / "config.yaml", peer_metrics]
            for is_compiled in compiled:
                options = ["--device", self.device, *(["--compile"] if is_compiled else [])]
                runs.append(run_process([*peer, *options], peer_metrics))
            return runs


def shape_config(shape: str) -> Path:
    """A name from configs/bench, or the path of any configuration."""
    for path in (CONFIGS / f"{shape}.yaml", Path(shape)):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in CONFIGS.glob("*.yaml")))
    refuse(f"there is no shape '{shape}'; use one of {names}, or the path of a configuration")


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--lathe", type=Path, default=BENCH.parent / "build" / "lathe", help="default: build/lathe")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    return parser


def open_bench(args: argparse.Namespace) -> Bench:
    """Checks that both sides can run, before either spends any time."""
    for module, package in (("torch", "torch"), ("yaml", "PyYAML")):
        if importlib.util.find_spec(module) is None:
            refuse(f"the PyTorch side needs {package}, which {sys.executable} lacks; run `pip install {package}`")
    if not (args.lathe.is_file() and os.access(args.lathe, os.X_OK)):
        refuse(f"{args.lathe} is not a program; build lathe, or give its path with --lathe")
    return Bench(args.lathe.resolve(), args.device)
