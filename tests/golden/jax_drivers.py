"""Drives the implementations that are written in JAX: Optax's and Levanter's. The parameters are a list of units."""

import dataclasses
from collections.abc import Callable
from importlib import import_module
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
import optax

from .case import Array, Driver, Keys, Unit

Transform = Any  # an optax.GradientTransformation

jax.config.update("jax_enable_x64", True)
jax.tree_map = jax.tree.map  # Levanter uses this name, which JAX has dropped


def run(transform: Transform, units: list[Unit]) -> list[Array]:
    """The transform's update gets the step's noise as an extra argument."""
    update = jax.jit(optax.with_extra_args_support(transform).update)
    params = [jax.numpy.asarray(unit.init) for unit in units]
    state, weights = transform.init(params), []
    for step in range(len(units[0].grads)):
        noise = [unit.noise[step] for unit in units if unit.noise is not None]
        updates, state = update([unit.grads[step] for unit in units], state, params, noise=noise)
        params = [np.asarray(p) + np.asarray(u) for p, u in zip(params, updates, strict=True)]
        weights.append(params)
    return [np.stack(history) for history in zip(*weights, strict=True)]


def decay_keys(keys: Keys, units: list[Unit]) -> Keys:
    return {"weight_decay": keys["weight_decay"], "mask": [unit.decays for unit in units]}


def lion(keys: Keys, units: list[Unit]) -> list[Array]:
    return run(optax.lion(keys["lr"], keys["beta1"], keys["beta2"], **decay_keys(keys, units)), units)


def lamb(keys: Keys, units: list[Unit]) -> list[Array]:
    return run(optax.lamb(keys["lr"], keys["beta1"], keys["beta2"], keys["eps"], **decay_keys(keys, units)), units)


def driver(direction: Callable[[Keys, list[Unit]], Transform]) -> Driver:
    """Each of Levanter's optimizers is a direction, then the weight decay, then the learning rate."""

    def drive(keys: Keys, units: list[Unit]) -> list[Array]:
        import haliax

        decay = optax.add_decayed_weights(**decay_keys(keys, units))
        with jax.sharding.Mesh([jax.devices("cpu")[:1]], ("data", "model")), haliax.axis_mapping({}):
            return run(optax.chain(direction(keys, units), decay, optax.scale(-keys["lr"])), units)

    return drive


def levanter(module: str) -> Any:  # noqa: ANN401
    return import_module(f"levanter.optim.{module}")


def through(transform: Transform, wrap: Callable[[list[Array]], list[Any]]) -> Transform:
    """Gives a transform the units in the form that it expects."""

    def update(grads: list[Array], state: object, _: object = None) -> tuple[list[Array], object]:
        updates, state = transform.update(wrap(grads), state)
        return [u.reshape(g.shape) for u, g in zip(jax.tree.leaves(updates), grads, strict=True)], state

    return optax.GradientTransformation(lambda params: transform.init(wrap(params)), update)


def linear_layers(matrices: list[Array]) -> list[Any]:
    import haliax

    def layer(matrix: Array) -> object:
        rows, columns = haliax.Axis("out", matrix.shape[0]), haliax.Axis("in", matrix.shape[1])
        linear = haliax.nn.Linear.init(columns, rows, key=jax.random.key(0), use_bias=False, out_first=True)
        return dataclasses.replace(linear, weight=haliax.named(matrix, (rows, columns)))

    return [layer(matrix) for matrix in matrices]


@driver
def adamw(keys: Keys, _: list[Unit]) -> Transform:
    """Levanter's AdamW is this call."""
    return optax.scale_by_adam(keys["beta1"], keys["beta2"], keys["eps"], nesterov=keys["nesterov"])


@driver
def rmsprop(keys: Keys, _: list[Unit]) -> Transform:
    return levanter("rmsprop").scale_by_rmsprop_momentum(keys["beta1"], keys["beta2"], keys["eps"])


@driver
def adopt(keys: Keys, _: list[Unit]) -> Transform:
    return levanter("adopt").scale_by_adopt(keys["beta1"], keys["beta2"], keys["eps"])


@driver
def mars(keys: Keys, _: list[Unit]) -> Transform:
    shared = (keys[name] for name in ("beta1", "beta2", "gamma", "eps"))
    return levanter("mars").scale_by_mars(*shared, max_grad_norm=keys["max_norm"])


@driver
def adam_mini(keys: Keys, units: list[Unit]) -> Transform:
    """It keeps one v for each row. A query or a key is reshaped to one row for each head."""
    rows = [unit.heads if unit.role in ("query", "key") else len(unit.init) for unit in units]
    transform = levanter("adam_mini").scale_with_mini(keys["beta1"], keys["beta2"], keys["eps"], mean_axis=(1,))
    return through(transform, lambda matrices: [x.reshape(n, -1) for x, n in zip(matrices, rows, strict=True)])


@driver
def muon(keys: Keys, _: list[Unit]) -> Transform:
    transform = levanter("muon").scale_with_muon(keys["momentum"], keys["nesterov"], keys["ns_steps"])
    return through(transform, linear_layers)


@driver
def scion(keys: Keys, _: list[Unit]) -> Transform:
    return through(levanter("scion").scale_with_scion(keys["momentum"], keys["ns_steps"]), linear_layers)


@driver
def soap(keys: Keys, _: list[Unit]) -> Transform:
    shared = {name: keys[name] for name in ("shampoo_beta", "precondition_frequency", "max_precond_dim", "block_size")}
    return levanter("soap").scale_by_soap(
        keys["beta1"], keys["beta2"], epsilon=keys["eps"], partition_grads_into_blocks=keys["block_size"] > 0, **shared
    )


@driver
def kron(keys: Keys, _: list[Unit]) -> Transform:
    module, size = levanter("kron"), keys["block_size"]
    module.have_hax = False  # otherwise it looks for the sharding of named arrays
    transform = module.scale_by_kron(
        b1=keys["beta1"],
        preconditioner_update_probability=keys["update_prob"],
        max_size_triangular=keys["max_precond_dim"],
        preconditioner_lr=keys["precond_lr"],
        preconditioner_init_scale=keys["precond_init_scale"],
        precond_dtype="float64",
        lax_map_scanned_layers=False,
        partition_grads_into_blocks=size > 0,
        block_size=size,
    )

    def cut_like_the_gradient(v: Array) -> Array:
        diagonal = module._get_preconditioner_types(v.shape, keys["max_precond_dim"], 2, None)
        return module._pad_and_stack_matrices(module.BlockPartitioner(v.shape, size, diagonal).partition(v), size)

    def update(grads: list[Array], state: object, _: object, noise: list[Array]) -> object:
        probes = [cut_like_the_gradient(v) for v in noise] if size else noise
        with patch.object(module, "_tree_random_like", return_value=probes):
            return transform.update(grads, state)

    return optax.chain(optax.GradientTransformationExtraArgs(transform.init, update), optax.clip_by_block_rms(1.1))
