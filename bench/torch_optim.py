"""The optimizers in PyTorch, built from the `optimizer` section of a run's resolved config.yaml."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch_dion import Dion
from torch_model import Section, Transformer
from torch_preconditioned import KlSoap, Kron, Shampoo, Soap


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five quintic Newton-Schulz steps in fp32, on the orientation with the smaller Gram matrix."""
    a, b, c = 3.4445, -4.7750, 2.0315
    tall = matrix.size(0) > matrix.size(1)
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if tall else x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised for each logical matrix of a weight."""

    def __init__(self, matrices: list[tuple[Tensor, list[int]]], config: Section) -> None:
        if not config["nesterov"] or config["update_scale"] != "keller":
            raise ValueError("optimizer: the PyTorch peer's Muon has only nesterov: true and update_scale: keller")
        groups = [
            {"params": [weight], "rows": rows, "states": [{"m": torch.zeros_like(weight)}]} for weight, rows in matrices
        ]
        super().__init__(groups, {key: float(config[key]) for key in ("lr", "momentum", "weight_decay")})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            (weight,) = group["params"]
            m = group["states"][0]["m"].lerp_(weight.grad, 1 - group["momentum"])
            direction = weight.grad.lerp(m, group["momentum"])
            if group["weight_decay"]:
                weight.mul_(1 - group["lr"] * group["weight_decay"])
            for matrix, update in zip(weight.split(group["rows"]), direction.split(group["rows"]), strict=True):
                scale = max(1, matrix.size(0) / matrix.size(1)) ** 0.5
                matrix.sub_(orthogonalise(update), alpha=group["lr"] * scale)


# The rules that leave all but the blocks' matrices to a fallback.
OVER_ADAMW = {"muon": Muon, "dion": Dion, "shampoo": Shampoo, "kl_soap": KlSoap}


def fused_adamw(parameters: Iterable[Tensor], config: Section) -> torch.optim.Optimizer:
    if config["name"] != "adamw" or config["nesterov"]:
        raise ValueError(f"optimizer: the PyTorch peer has only soap, kron, plain adamw, and over it {[*OVER_ADAMW]}")
    parameters = list(parameters)
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": float(config["weight_decay"])},
        {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},
    ]
    betas = (float(config["beta1"]), float(config["beta2"]))
    return torch.optim.AdamW(groups, lr=float(config["lr"]), betas=betas, eps=float(config["eps"]), fused=True)


def make_optimizers(model: Transformer, config: Section) -> list[torch.optim.Optimizer]:
    if config["name"] not in (*OVER_ADAMW, "soap", "kron"):
        return [fused_adamw(model.parameters(), config)]
    matrices = [matrix for block in model.blocks for matrix in block.matrices()]
    taken = {id(weight) for weight, _ in matrices}
    rest = (p for p in model.parameters() if id(p) not in taken)
    if config["name"] in OVER_ADAMW:
        return [OVER_ADAMW[config["name"]](matrices, config), fused_adamw(rest, config["fallback"])]
    return [(Soap if config["name"] == "soap" else Kron)(matrices + [(p, [len(p)]) for p in rest], config)]
