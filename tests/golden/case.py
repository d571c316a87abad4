"""A recorded optimizer run: its file, its units, and new inputs from a seed."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

Array = Any  # of NumPy
Keys = dict[str, Any]  # an `optimizer` section


@dataclass(frozen=True)
class Unit:
    """One vector or matrix of a parameter, in float64. A convolution filter is flattened to a matrix."""

    param: str
    role: str
    heads: int
    decays: bool
    init: Array
    grads: Array  # [steps, *init.shape]
    noise: Array  # Kron's probes, shaped like `grads`; None for other rules


# Runs a public implementation, and returns each unit's weights after every step, shaped like its `grads`.
Driver = Callable[[Keys, list[Unit]], list[Array]]


def number_or_text(value: object) -> object:
    """PyYAML reads 1e-3 as text."""
    if isinstance(value, dict):
        return {key: number_or_text(item) for key, item in value.items()}
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


@dataclass
class Case:
    metadata: dict[str, str]
    tensors: dict[str, Array]

    @staticmethod
    def read(path: Path) -> "Case":
        with safe_open(path, "numpy") as file:
            return Case(file.metadata(), load_file(path))

    def write(self, path: Path) -> None:
        save_file({name: np.ascontiguousarray(x, np.float32) for name, x in self.tensors.items()}, path, self.metadata)

    def keys(self) -> Keys:
        keys = number_or_text(yaml.safe_load(self.metadata["optimizer"]))
        assert isinstance(keys, dict), "the optimizer section must be a mapping"
        return keys

    def history(self, kind: str, param: str) -> Array:
        steps = range(1, int(self.metadata["steps"]) + 1)
        return np.stack([self.tensors[f"{kind}/{step}/{param}"] for step in steps]).astype(np.float64)

    def units(self) -> Iterator[Unit]:
        for param in json.loads(self.metadata["params"]):
            name, role = param["name"], param["role"]
            init = self.tensors[f"init/{name}"].astype(np.float64)
            rows, *columns = init.shape[param.get("batch_dims", 0) :]
            shape = (rows, math.prod(columns)) if columns else (rows,)
            decays = role not in self.keys()["no_decay_roles"]
            for index in np.ndindex(init.shape[: param.get("batch_dims", 0)]):
                grads, noise = (
                    self.history(kind, name)[(slice(None), *index)].reshape(-1, *shape)
                    if f"{kind}/1/{name}" in self.tensors
                    else None
                    for kind in ("grad", "noise")
                )
                yield Unit(name, role, param.get("heads", 1), decays, init[index].reshape(shape), grads, noise)

    def expected(self) -> list[tuple[int, str]]:
        """The step and the parameter of each `param/` tensor."""
        parts = (name.split("/", 2) for name in self.tensors if name.startswith("param/"))
        return [(int(step), param) for _, step, param in parts]


# The parameters of a new case: a description for the metadata, and a shape.
PARAMS: list[tuple[dict[str, Any], tuple[int, ...]]] = [
    ({"name": "wte", "role": "embedding"}, (13, 9)),
    ({"name": "ln1.weight", "role": "norm"}, (9,)),
    ({"name": "attn.q", "role": "query", "heads": 3}, (9, 9)),
    ({"name": "attn.k", "role": "key", "heads": 2}, (6, 9)),
    ({"name": "attn.v", "role": "value"}, (6, 9)),
    ({"name": "attn.out", "role": "attn_out"}, (9, 9)),
    ({"name": "mlp.up", "role": "mlp"}, (16, 9)),
    ({"name": "mlp.up_bias", "role": "bias"}, (16,)),
    ({"name": "mlp.down", "role": "mlp"}, (9, 16)),
    ({"name": "moe.router", "role": "router"}, (3, 9)),
    ({"name": "moe.experts", "role": "mlp", "batch_dims": 1}, (3, 7, 6)),
    ({"name": "gate", "role": "mlp"}, (1, 9)),
    ({"name": "conv", "role": "mlp"}, (11, 2, 2, 2)),
    ({"name": "lm_head", "role": "head"}, (13, 9)),
]


def matrix_gradients(random: np.random.Generator, steps: int, rows: int, columns: int) -> Array:
    """G = U diag(s) V', drawn so that every correct eigensolver gives a rule the same answer.

    The singular values are well apart, so the singular vectors are unique up to sign. U and V turn within two fixed
    subspaces, so no gradient reaches the null space of the first one, whose basis is arbitrary.
    """
    rank = min(rows, columns)

    def orthonormal(length: int) -> Array:
        return np.linalg.qr(random.standard_normal((length, rank)))[0]

    left, right, values = orthonormal(rows), orthonormal(columns), np.linspace(1, 0.3, rank)
    return np.stack([left @ orthonormal(rank) * values @ (right @ orthonormal(rank)).T for _ in range(steps)])


def draw_case(seed: int, optimizer: str, steps: int, tolerance: float) -> Case:
    """New inputs. The `param/` tensors, of the second, middle and last steps, are zero until a run fills them."""
    random = np.random.default_rng(seed)
    metadata = {"optimizer": optimizer, "steps": str(steps), "tolerance": str(tolerance)}
    case = Case({**metadata, "params": json.dumps([param for param, _ in PARAMS])}, {})
    for param, shape in PARAMS:
        name, grads = param["name"], np.zeros((steps, *shape))
        if len(shape) == 1:
            grads = random.standard_normal(grads.shape)
        elif "batch_dims" in param:
            for expert in range(1, shape[0]):  # the first expert gets no token
                grads[:, expert] = matrix_gradients(random, steps, *shape[1:])
        else:
            unseen = 2 if param["role"] == "embedding" else 0  # tokens that never occur
            seen = matrix_gradients(random, steps, shape[0] - unseen, math.prod(shape[1:]))
            grads[:, unseen:] = seen.reshape(steps, -1, *shape[1:])
        grads *= 10 ** random.uniform(-1, 0.5)
        case.tensors[f"init/{name}"] = 0.5 * random.standard_normal(shape)
        for step in range(1, steps + 1):
            case.tensors[f"grad/{step}/{name}"] = grads[step - 1] * random.uniform(0.5, 2)
            if case.keys()["name"] == "kron":
                case.tensors[f"noise/{step}/{name}"] = random.standard_normal(shape)
            if step in (2, steps // 2, steps):
                case.tensors[f"param/{step}/{name}"] = np.zeros(shape)
    # The implementation must see the rounded values that the file will hold.
    return Case(case.metadata, {name: x.astype(np.float32) for name, x in case.tensors.items()})
