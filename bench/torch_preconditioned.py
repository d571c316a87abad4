"""SOAP and Kron in plain PyTorch, a matrix at a time. docs/optimizers.md has the maths."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch_model import Section


class PerMatrix(torch.optim.Optimizer):
    """Calls `update` for each logical matrix or vector, with a state of its own."""

    def __init__(self, weights: Iterable[tuple[Tensor, list[int]]], config: Section) -> None:
        if config["block_size"]:
            raise ValueError("optimizer.block_size: the PyTorch peer has no preconditioner blocks")
        groups = [{"params": [weight], "rows": rows, "states": [{} for _ in rows]} for weight, rows in weights]
        super().__init__(groups, {"lr": float(config["lr"])})
        self.config = config
        self.t = 0

    def number(self, key: str) -> float:
        return float(self.config[key])

    def active_sides(self, x: Tensor) -> list[int]:
        return [side for side in range(2) if x.dim() == 2 and x.size(side) <= self.config["max_precond_dim"]]

    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def step(self) -> None:
        self.t += 1
        for group in self.param_groups:
            (weight,) = group["params"]
            decay = self.number("weight_decay") if weight.dim() > 1 else 0.0
            parts = zip(weight.split(group["rows"]), weight.grad.split(group["rows"]), group["states"], strict=True)
            for p, g, state in parts:
                self.update(p, g, state, group["lr"], decay)


def facing(x: Tensor, side: int) -> Tensor:
    """Transposes x so that this side comes first. A second call undoes that."""
    return x.T if side else x


def times(q: Tensor, x: Tensor, side: int) -> Tensor:
    """Q x on the left side, and x Q' on the right."""
    return x @ q.T if side else q @ x


class Soap(PerMatrix):
    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        if self.config["variant"] != "official":
            raise ValueError("optimizer.variant: the PyTorch peer's SOAP has only official")
        sides, samples = self.active_sides(g), self.t - 1

        def rotate(x: Tensor, back: bool = False) -> Tensor:
            for side in sides:
                x = times(state[f"Q{side}"] if back else state[f"Q{side}"].T, x, side)
            return x

        if samples == 0:
            state.update(m=torch.zeros_like(g), v=torch.zeros_like(g))
            state.update({f"L{side}": g.new_zeros(g.size(side), g.size(side)) for side in sides})
        else:
            beta1, beta2, z = self.number("beta1"), self.number("beta2"), rotate(g)
            state["m"].lerp_(z, 1 - beta1)
            state["v"].mul_(beta2).addcmul_(z, z, value=1 - beta2)
            correction = math.sqrt(1 - beta2**samples) / (1 - beta1**samples)
            limit = 10 / correction
            direction = (state["m"] / state["v"].sqrt().add_(self.number("eps"))).clamp_(-limit, limit)
            p.sub_(rotate(direction, back=True), alpha=lr * correction).mul_(1 - lr * decay)

        beta = self.number("shampoo_beta")
        for side in sides:
            state[f"L{side}"].addmm_(facing(g, side), facing(g, side).T, beta=beta, alpha=1 - beta)
            if samples == 0:
                state[f"Q{side}"] = torch.linalg.eigh(state[f"L{side}"]).eigenvectors.flip(1)
        if sides and samples > 0 and samples % self.config["precondition_frequency"] == 0:
            m = rotate(state["m"], back=True)
            for side in sides:
                power = state[f"L{side}"] @ state[f"Q{side}"]
                order = (state[f"Q{side}"] * power).sum(0).argsort(descending=True)
                state["v"] = state["v"].index_select(side, order)
                state[f"Q{side}"] = torch.linalg.qr(power[:, order]).Q
            state["m"] = rotate(m)


def spectral_lower_bound(s: Tensor) -> Tensor:
    largest = s.abs().max()
    s = s / largest
    x = s @ s[s.square().sum(1).argmax()]
    return largest * (s @ x).norm() / x.norm()


class Kron(PerMatrix):
    """A triangular factor is a matrix, and a diagonal one a vector."""

    fits = 0
    steps_since_fit = 0

    def step(self) -> None:
        late = self.t + 1 - self.config["update_prob_flat_start"]
        self.steps_since_fit += 1
        if self.steps_since_fit >= 1 / min(1, max(self.number("update_prob"), math.exp(-0.001 * late))):
            self.steps_since_fit = 0
            self.fits += 1
        super().step()

    def probe(self, like: Tensor) -> Tensor:
        return torch.randn_like(like)

    @staticmethod
    def apply(q: Tensor, x: Tensor, side: int) -> Tensor:
        return times(q, x, side) if q.dim() == 2 else x * (q if side else q[:, None])

    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        if self.config["normalize_grads"]:
            raise ValueError("optimizer.normalize_grads: the PyTorch peer's Kron has none")
        if not state:
            state["m"] = torch.zeros_like(g)
            for side, size in enumerate(g.shape):
                ones = g.new_full((size,), self.number("precond_init_scale") ** (1 / g.dim()))
                state[f"Q{side}"] = ones.diag() if side in self.active_sides(g) and size > 1 else ones
        beta1, factors = self.number("beta1"), [state[f"Q{side}"] for side in range(g.dim())]
        u = (state["m"].lerp_(g, 1 - beta1) / (1 - beta1**self.t)).view(len(g), -1)
        if self.steps_since_fit == 0:
            self.fit(factors, u)
        for side, q in enumerate(factors):
            u = self.apply(q.T if q.dim() == 2 else q, self.apply(q, u, side), side)
        rms = u.norm().item() / math.sqrt(u.numel())
        p.mul_(1 - lr * decay).sub_(u.view_as(p), alpha=lr / max(1, rms / 1.1))

    def fit(self, factors: list[Tensor], m: Tensor) -> None:
        if len(factors) == 2 and self.fits % 100 == 0:
            ratio = (factors[1].abs().max() / factors[0].abs().max()).sqrt()
            factors[0].mul_(ratio)
            factors[1].div_(ratio)
        b = self.probe(m)
        a = m.add(b, alpha=2**-11.5 * m.abs().mean().item())
        for side, q in enumerate(factors):
            a = self.apply(q, a, side)
            if q.dim() == 1:
                b = self.apply(1 / q, b, side)
            else:
                b = torch.linalg.solve_triangular(q if side else q.T, b, upper=bool(side), left=not side)
        for side, q in enumerate(factors):
            x, y = facing(a, side), facing(b, side)
            if q.dim() == 1:
                t1, t2 = x.square().sum(1), y.square().sum(1)
                q.sub_(self.number("precond_lr") / (t1 + t2).max() * (t1 - t2) * q)
            else:
                t1, t2 = x @ x.T, y @ y.T
                q.sub_((t1 - t2).triu_() @ q, alpha=self.number("precond_lr") / spectral_lower_bound(t1 + t2).item())
