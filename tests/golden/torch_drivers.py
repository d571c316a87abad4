"""Drives the implementations that are written in PyTorch. Each unit gets an optimizer of its own."""

import contextlib
import io
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from .case import Array, Driver, Keys, Unit

Optimizer = Any
clones = Path()  # the folder that holds the repositories; record.py sets it


@cache
def from_clone(repository: str, commit: str, path: str) -> ModuleType:
    """Imports one file as it is at that commit, whatever the clone has checked out."""
    source = subprocess.check_output(["git", "-C", clones / repository, "show", f"{commit}:{path}"], text=True)
    module = ModuleType(Path(path).stem)
    exec(compile(source, f"{repository}/{path}", "exec"), module.__dict__)
    return module


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Turns off casts to bfloat16, torch.compile, and what the implementations print."""
    with (
        patch.object(Tensor, "bfloat16", Tensor.clone),
        patch.object(torch, "bfloat16", torch.float64),
        torch.compiler.set_stance("force_eager"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        yield


def driver(make: Callable[[Keys, Unit, Tensor], Optimizer]) -> Driver:
    """`make` returns the optimizer of one unit's weights. The keys that it gets hold that unit's weight decay."""

    def run(keys: Keys, unit: Unit) -> Array:
        p = torch.nn.Parameter(torch.tensor(unit.init))
        optimizer = make(keys if unit.decays else {**keys, "weight_decay": 0.0}, unit, p)
        weights = []
        with in_float64():
            for grad in unit.grads:
                p.grad = torch.tensor(grad)  # a new tensor: some implementations overwrite it, and MARS keeps it
                optimizer.step()
                weights.append(p.detach().numpy().copy())
        return np.stack(weights)

    return lambda keys, units: [run(keys, unit) for unit in units]


def pick(keys: Keys, *names: str) -> Keys:
    return {name: keys[name] for name in ("lr", "weight_decay", *names)}


def adam_keys(keys: Keys) -> Keys:
    return {**pick(keys, "eps"), "betas": (keys["beta1"], keys["beta2"])}


@driver
def sgd(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    return torch.optim.SGD([p], **pick(keys, "momentum", "nesterov"))


@driver
def adamw(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    return torch.optim.AdamW([p], **adam_keys(keys))


@driver
def adopt(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    from adopt import ADOPT

    return ADOPT([p], **adam_keys(keys), decouple=True)


@driver
def cautious(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    from timm.optim import AdamWLegacy

    return AdamWLegacy([p], **adam_keys(keys), caution=True)


@driver
def mars(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    module = from_clone("MARS", "4831e28eba86", "MARS/optimizers/mars.py")
    return module.MARS([p], **adam_keys(keys), gamma=keys["gamma"])


@driver
def adam_mini(keys: Keys, unit: Unit, p: Tensor) -> Optimizer:
    from adam_mini import Adam_mini

    # It reads the role from the parameter's name, and keeps one v for a tensor whose name it does not know.
    names = {"embedding": "embed", "head": "lm_head", "attn_out": "o_proj", "router": "mlp"}
    name = names.get(unit.role, unit.role) if keys["partition"] == "hessian" else "unknown"
    optimizer = Adam_mini([(name, p)], **adam_keys(keys), verbose=False)
    optimizer.head_numel = p.numel() // unit.heads
    optimizer.param_groups[0]["weight_decay"] = keys["weight_decay"]
    return optimizer


@driver
def torch_muon(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    return torch.optim.Muon([p], **pick(keys, "momentum", "nesterov", "ns_steps"))


@driver
def muon(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    """Keller Jordan's, with the Newton-Schulz iteration that `ns_coefficients` names."""
    module = from_clone.__wrapped__("Muon", "857d1adc159e", "muon.py")  # not cached, because it is changed below
    if keys["ns_coefficients"] == "polar_express":
        iterate = from_clone("PolarExpress", "5454910920ca", "polar_express.py").PolarExpress
        vars(module)["zeropower_via_newtonschulz5"] = iterate
    elif keys["ns_coefficients"] == "quintic_tuned":
        from emerging_optimizers.orthogonalized_optimizers.muon_utils import newton_schulz

        vars(module)["zeropower_via_newtonschulz5"] = lambda x, steps: newton_schulz(x.float(), steps, "quintic")
    return module.SingleDeviceMuon([p], **pick(keys, "momentum"))


@driver
def moonlight(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    module = from_clone("Moonlight", "c2ad5b20c605", "examples/toy_train.py")
    shared = {name: keys[name] for name in ("lr", "momentum", "nesterov", "ns_steps")}
    return module.Muon(muon_params=[p], wd=keys["weight_decay"], **shared)


@driver
def normuon(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    module = from_clone("NorMuon", "d45c9a4280d7", "normuon.py")
    return module.SingleDeviceNorMuon([p], **pick(keys, "momentum", "beta2"))


@driver
def scion(keys: Keys, unit: Unit, p: Tensor) -> Optimizer:
    by_sign = unit.role in ("embedding", "head")
    return from_clone("scion", "f58a393e0103", "scion.py").Scion(
        [p],
        lr=keys["lr"],
        momentum=1 - keys["momentum"],
        norm="Sign" if by_sign else "Auto",
        scale=keys["sign_radius" if by_sign else "radius"],
        unconstrained=keys["weight_decay"] == 0,  # otherwise its decay is 1
    )


@driver
def soap_whole(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
    from pytorch_optimizer import SOAP

    shared = pick(keys, "shampoo_beta", "precondition_frequency") | adam_keys(keys)
    return SOAP([p], **shared, max_precondition_dim=keys["max_precond_dim"])


def soap(keys: Keys, units: list[Unit]) -> list[Array]:
    """The implementation has no preconditioner blocks, so it gets each one as a parameter."""

    def cuts(length: int) -> list[slice]:
        size = keys["block_size"] if keys["block_size"] and length <= keys["max_precond_dim"] else length
        return [slice(start, start + size) for start in range(0, length, size)]

    def run(unit: Unit) -> Array:
        if unit.init.ndim == 1:
            return soap_whole(keys, [unit])[0]
        rows, columns = map(cuts, unit.init.shape)
        parts = [[replace(unit, init=unit.init[r, c], grads=unit.grads[:, r, c]) for c in columns] for r in rows]
        return np.block([soap_whole(keys, row) for row in parts])

    return [run(unit) for unit in units]


def kron(keys: Keys, units: list[Unit]) -> list[Array]:
    from kron_torch import kron as module

    @driver
    def run(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
        return module.Kron(
            [p],
            **pick(keys, "precond_lr", "precond_init_scale"),
            b1=keys["beta1"],
            max_size_triangular=keys["max_precond_dim"],
            preconditioner_update_probability=keys["update_prob"],
            precond_dtype=torch.float64,
        )

    # It damps the momentum in place, so the noise would leak into the update. It gets a copy instead.
    fit = module._calc_A_and_conjB
    with (
        patch.object(module, "_calc_A_and_conjB", lambda formula, g, q: fit(formula, g.clone(), q)),
        patch.object(torch, "randn_like", side_effect=[torch.tensor(v) for unit in units for v in unit.noise]),
    ):
        return run(keys, units)


def svd_with_fixed_signs(svd: Callable[..., tuple[Tensor, ...]], g: Tensor, **options: bool) -> tuple[Tensor, ...]:
    """The largest entry of each singular vector of the shorter side is positive, as in lathe."""
    u, s, vh = svd(g, **options)
    vectors = u if g.shape[0] < g.shape[1] else vh.T
    signs = vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()
    return u * signs, s, vh * signs.T


def low_rank(keys: Keys, units: list[Unit]) -> list[Array]:
    if keys["name"] == "fira":
        from fira import FiraAdamW as AdamW
    else:
        from galore_torch import GaLoreAdamW as AdamW

    @driver
    def run(keys: Keys, _: Unit, p: Tensor) -> Optimizer:
        group = pick(keys, "rank", "update_proj_gap", "alpha") | {"scale": keys["alpha"], "proj_type": "std"}
        return AdamW([{"params": [p], **group}], **adam_keys(keys), no_deprecation_warning=True)

    with patch.object(torch.linalg, "svd", partial(svd_with_fixed_signs, torch.linalg.svd)):
        return run(keys, units)
