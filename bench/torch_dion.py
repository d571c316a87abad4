"""Dion in plain PyTorch, a matrix at a time. docs/optimizers.md has the maths."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch_model import Section
from torch_preconditioned import PerMatrix


class Dion(PerMatrix):
    def __init__(self, matrices: Iterable[tuple[Tensor, list[int]]], config: Section) -> None:
        if config["update_scale"] != "spectral":
            raise ValueError("optimizer.update_scale: the PyTorch peer's Dion has only spectral")
        super().__init__(matrices, {**config, "block_size": 0})

    def probe(self, like: Tensor) -> Tensor:
        return torch.randn_like(like)

    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        def tall(x: Tensor) -> Tensor:
            return x.T if p.size(0) < p.size(1) else x

        if not state:
            rank = math.ceil(self.number("rank_fraction") * min(p.shape))
            state.update(m=torch.zeros_like(g), Q=tall(self.probe(g))[:rank].T.clone())
        m = tall(state["m"].add_(g))
        basis = torch.linalg.qr(m @ state["Q"]).Q
        r = m.T @ basis
        m.addmm_(basis, r.T, alpha=self.number("momentum") - 1)
        norms = r.square().sum(0).sqrt_()
        r.div_(norms + self.number("eps"))
        state["Q"] = torch.where(norms.any(), r, state["Q"])
        tall(p).addmm_(basis, r.T, beta=1 - lr * decay, alpha=-lr * math.sqrt(p.size(0) / p.size(1)))
