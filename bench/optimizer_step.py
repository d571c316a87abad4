#!/usr/bin/env python3
"""Times the optimizer's step inside a training run, beside PyTorch's fused AdamW and plain versions of other rules."""

import statistics
from dataclasses import dataclass

from runs import Run, make_parser, open_bench, positive_int, shape_config


@dataclass(frozen=True)
class Case:
    shape: str
    optimizer: str
    steps: int = 10
    heavy_steps: tuple[int, ...] = ()  # the steps with the work that a long run does once in `period` steps
    period: int = 1

    def mean_ms(self, run: Run, key: str = "optimizer_ms") -> float:
        plain = run.median(key, without=self.heavy_steps)
        return plain + (self.heavy_ms(run, key) - plain) / self.period

    def heavy_ms(self, run: Run, key: str = "optimizer_ms") -> float:
        return statistics.median([run.steps[step - 1][key] for step in self.heavy_steps] or [run.median(key)])


# These refresh more often than by default, to time several refreshes. The vocabulary gets no preconditioner.
SOAP = "{name: soap, max_precond_dim: 4096, precondition_frequency: 2}"
KRON = "{name: kron, max_precond_dim: 4096, update_prob_flat_start: 0}"
SHAMPOO = "{name: shampoo, precondition_frequency: 2}"
KL_SOAP = "{name: kl_soap, precondition_frequency: 2}"
CASES = {
    "adamw": Case("gpt2", "{name: adamw}"),
    "muon": Case("small", "{name: muon}"),
    "dion": Case("small", "{name: dion}"),
    "soap": Case("small", SOAP, steps=8, heavy_steps=(3, 5, 7), period=10),
    "kron": Case("small", KRON, steps=8, heavy_steps=(4, 6, 8), period=20),
    "shampoo": Case("small", SHAMPOO, steps=8, heavy_steps=(4, 6, 8), period=10),
    "kl_soap": Case("small", KL_SOAP, steps=8, heavy_steps=(3, 5, 7), period=10),
}


def print_row(name: str, shape: str, mine: float, peer: float, clip: float) -> None:
    cells = f"{mine:>10.1f}{peer:>12.1f}{peer / mine:>7.2f}{peer + clip:>15.1f}{(peer + clip) / mine:>7.2f}"
    print(f"{name:<18}{shape:<8}{cells}", flush=True)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--optimizer", choices=CASES, nargs="+", help="default: each in turn")
    parser.add_argument("--rounds", type=positive_int, default=1, help="runs of each side (default: 1)")
    args = parser.parse_args()
    bench = open_bench(args)

    # lathe's step takes the gradient's norm and clips, which PyTorch does before its optimizer.
    print(
        f"{'optimizer':<18}{'shape':<8}{'lathe ms':>10}{'PyTorch ms':>12}{'ratio':>7}{'with its clip':>15}{'ratio':>7}"
    )
    for name in args.optimizer or CASES:
        case = CASES[name]
        # An optimizer's work does not depend on the batch, so a small batch saves time.
        train = f"train={{steps: {case.steps}, batch_size: 1, micro_batch_size: 1, seq_len: 16}}"
        settings = [train, f"optimizer={case.optimizer}"]
        rounds = [bench.run_both(shape_config(case.shape), settings) for _ in range(args.rounds)]
        clip = statistics.median(theirs.median("clip_ms") for _, theirs in rounds)
        rows = {name: case.mean_ms, **({"  longest step": case.heavy_ms} if case.heavy_steps else {})}
        for label, figure in rows.items():
            mine, peer = (statistics.median(map(figure, side)) for side in zip(*rounds, strict=True))
            print_row(label, case.shape, mine, peer, clip)


if __name__ == "__main__":
    main()
