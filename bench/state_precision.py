#!/usr/bin/env python3
"""Trains a small model with each rule's ready config in fp32, bf16 and int8 state, and compares the final losses."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runs import BENCH, make_parser, refuse, run_process

CONFIGS = BENCH.parent / "configs" / "optimizers"
STATE_TYPES = ("fp32", "bf16", "int8")
SETTINGS = [
    "model={layers: 2, dim: 64, hidden: 192}",
    "train={steps: 200, seq_len: 64, batch_size: 12, eval_tokens: 32768, eval_every: 0, checkpoint_every: 0}",
    "train.threads=1",  # the runs go side by side instead
]
ALLOWED_GAP = 0.02
# Byte frequencies alone give over 3 nats on prose or code. A rule that barely moves would pass at any precision.
LEARNED_LOSS = 2.8


def final_loss(lathe: Path, rule: str, overrides: Sequence[str]) -> float:
    with tempfile.TemporaryDirectory(prefix="lathe-bench-") as out:
        settings = [*SETTINGS, *overrides, f"out={json.dumps(out)}"]
        run = run_process([lathe, "train", CONFIGS / f"{rule}.yaml", *settings], Path(out) / "metrics.jsonl")
        return run.last("val_loss")


def main() -> None:
    rules = sorted(path.stem for path in CONFIGS.glob("*.yaml") if path.stem != "base")
    parser = make_parser(__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every run, as in data.train=book.txt")
    parser.add_argument("--rule", choices=rules, action="append", metavar="NAME", help="may be repeated; default: all")
    args = parser.parse_args()
    if not args.lathe.is_file():
        refuse(f"{args.lathe} is not a program; build lathe, or give its path with --lathe")

    def train(rule: str, state: str) -> float:
        overrides = [*args.overrides, f"device={args.device}", f"optimizer.state_dtype={state}"]
        return final_loss(args.lathe.resolve(), rule, overrides)

    failed = []
    print(f"{'rule':<10}{'fp32 loss':>10}{'bf16':>9}{'int8':>9}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if args.device == "cpu" else 1) as pool:
        runs = {rule: [pool.submit(train, rule, state) for state in STATE_TYPES] for rule in args.rule or rules}
        for rule, results in runs.items():
            exact, *low_precision = (result.result() for result in results)
            gaps = [loss / exact - 1 for loss in low_precision]
            print(f"{rule:<10}{exact:>10.3f}" + "".join(f"{gap:>+9.2%}" for gap in gaps), flush=True)
            if not (exact < LEARNED_LOSS and all(abs(gap) <= ALLOWED_GAP for gap in gaps)):
                failed.append(rule)
    if failed:
        sys.exit(f"not below {LEARNED_LOSS} in fp32, or not within {ALLOWED_GAP:.0%} of that: {', '.join(failed)}")


if __name__ == "__main__":
    main()
