"""SOAP, Shampoo, KL-SOAP and Kron in plain PyTorch, a matrix at a time. docs/optimizers.md has the maths."""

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

    def average(self, x: Tensor, state: dict[str, Tensor]) -> None:
        """Advances Adam's two moments."""
        beta2 = self.number("beta2")
        state["m"].lerp_(x, 1 - self.number("beta1"))
        state["v"].mul_(beta2).addcmul_(x, x, value=1 - beta2)

    def rotated_adam(self, z: Tensor, state: dict[str, Tensor], correction: float = 1) -> Tensor:
        """The rotated direction, before it is multiplied by the bias correction."""
        self.average(z, state)
        direction = state["m"] / state["v"].sqrt().add_(self.number("eps"))
        return direction.clamp_(-10 / correction, 10 / correction) if self.config["guards"] else direction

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


def rotated(x: Tensor, state: dict[str, Tensor], sides: Iterable[int], back: bool = False) -> Tensor:
    """QL' x QR, or back: QL x QR'."""
    for side in sides:
        x = times(state[f"Q{side}"] if back else state[f"Q{side}"].T, x, side)
    return x


def observe(state: dict[str, Tensor], g: Tensor, side: int, beta: float, factor: float = 1) -> Tensor:
    """Averages factor G G', or factor G' G, into that side's statistic, and returns it."""
    x = facing(g, side)
    if f"L{side}" not in state:
        state[f"L{side}"] = x.new_zeros(len(x), len(x))
    return state[f"L{side}"].addmm_(x, x.T, beta=beta, alpha=(1 - beta) * factor)


class Soap(PerMatrix):
    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        if self.config["variant"] != "official":
            raise ValueError("optimizer.variant: the PyTorch peer's SOAP has only official")
        sides, samples = self.active_sides(g), self.t - 1
        if samples == 0:
            state.update(m=torch.zeros_like(g), v=torch.zeros_like(g))
        else:
            correction = math.sqrt(1 - self.number("beta2") ** samples) / (1 - self.number("beta1") ** samples)
            direction = self.rotated_adam(rotated(g, state, sides), state, correction)
            p.sub_(rotated(direction, state, sides, back=True), alpha=lr * correction).mul_(1 - lr * decay)

        for side in sides:
            statistic = observe(state, g, side, self.number("shampoo_beta"))
            if samples == 0:
                state[f"Q{side}"] = torch.linalg.eigh(statistic).eigenvectors.flip(1)
        if sides and samples > 0 and samples % self.config["precondition_frequency"] == 0:
            m = rotated(state["m"], state, sides, back=True)
            for side in sides:
                power = state[f"L{side}"] @ state[f"Q{side}"]
                order = (state[f"Q{side}"] * power).sum(0).argsort(descending=True)
                state["v"] = state["v"].index_select(side, order)
                state[f"Q{side}"] = torch.linalg.qr(power[:, order]).Q
            state["m"] = rotated(m, state, sides)


class Shampoo(PerMatrix):
    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        if self.config["graft_type"] != "adam":
            raise ValueError("optimizer.graft_type: the PyTorch peer's Shampoo has only adam")
        if not state:
            state.update(m=torch.zeros_like(g), v=torch.zeros_like(g))
        sides, beta = self.active_sides(g), self.number("shampoo_beta")
        frequency = self.config["precondition_frequency"]
        for side in sides:
            statistic = observe(state, g, side, beta)
            if self.t % frequency == 0:
                w, q = torch.linalg.eigh(statistic / (1 - beta**self.t))
                w = w - w.min().clamp(max=0) + self.number("shampoo_eps")
                state[f"P{side}"] = (q * w ** (-2 * self.number("exponent") / len(sides))) @ q.T

        self.average(g, state)
        u = state["m"] / (state["v"] / (1 - self.number("beta2") ** self.t)).sqrt_().add_(self.number("eps"))
        step = lr / (1 - self.number("beta1") ** self.t)
        if self.t >= frequency:
            length, u = u.norm().item(), state["m"]
            for side in sides:
                u = times(state[f"P{side}"], u, side)
            step *= length / (u.norm().item() + 1e-16)
        p.mul_(1 - lr * decay).sub_(u, alpha=step)


class KlSoap(PerMatrix):
    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        sides, beta = (0, 1), self.number("shampoo_beta")
        if not state:
            state.update(m=torch.zeros_like(g), v=torch.zeros_like(g))
            for side in sides:
                statistic = observe(state, g, side, beta, 1 / g.size(1 - side))
                state[f"Q{side}"] = torch.linalg.eigh(statistic).eigenvectors.flip(1)
                state[f"l{side}"] = g.new_full((g.size(side),), self.number("init_factor"))
            return

        halves = [rotated(g, state, [side]) for side in sides]
        shorter = int(g.size(1) < g.size(0))
        z = rotated(halves[1 - shorter], state, [shorter])
        p.sub_(rotated(self.rotated_adam(z, state), state, sides, back=True), alpha=lr).mul_(1 - lr * decay)

        squares, weights = z.square(), [1 / (g.size(side) * state[f"l{side}"]) for side in sides]
        for side, other in ((0, 1), (1, 0)):
            observe(state, halves[other] * weights[other].sqrt().unsqueeze(side), side, beta)
            floor = min(max(g.size(side), 10), 4000) ** -2
            state[f"l{side}"].lerp_(facing(squares, side) @ weights[other], 1 - beta).clamp_(min=floor)
        if (self.t - 1) % self.config["precondition_frequency"] == 0:
            m = rotated(state["m"], state, sides, back=True)
            for side in sides:
                state[f"Q{side}"] = torch.linalg.qr(state[f"L{side}"] @ state[f"Q{side}"]).Q
            state["m"] = rotated(m, state, sides)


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
