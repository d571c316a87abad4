"""Records golden cases: runs a public optimizer on a case's inputs, and writes the weights that it computes."""

import argparse
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from . import jax_drivers, torch_drivers
from .case import Array, Case, Driver, Unit, draw_case

GOLDEN = Path(__file__).resolve().parents[1] / "data_files/golden"
KELLER = "KellerJordan/Muon 857d1adc159e"

# Each case's driver, and what that runs: a package, or a repository and a commit.
CASES: dict[str, tuple[Driver, list[str]]] = {
    "adam_mini": (torch_drivers.adam_mini, ["adam-mini"]),
    "adam_mini_levanter": (jax_drivers.adam_mini, ["levanter"]),
    "adam_mini_tensor": (torch_drivers.adam_mini, ["adam-mini"]),
    "adamw": (torch_drivers.adamw, ["torch"]),
    "adamw_nesterov": (jax_drivers.adamw, ["optax"]),
    "adopt": (torch_drivers.adopt, ["torch-adopt"]),
    "adopt_levanter": (jax_drivers.adopt, ["levanter"]),
    "cautious": (torch_drivers.cautious, ["timm"]),
    "fira": (torch_drivers.low_rank, ["fira"]),
    "galore": (torch_drivers.low_rank, ["galore-torch"]),
    "kron": (jax_drivers.kron, ["levanter"]),
    "kron_blocks": (jax_drivers.kron, ["levanter"]),
    "kron_torch": (torch_drivers.kron, ["kron-torch"]),
    "lamb": (jax_drivers.lamb, ["optax"]),
    "lion": (jax_drivers.lion, ["optax"]),
    "mars": (torch_drivers.mars, ["AGI-Arena/MARS 4831e28eba86"]),
    "mars_levanter": (jax_drivers.mars, ["levanter"]),
    "muon": (torch_drivers.muon, [KELLER]),
    "muon_levanter": (jax_drivers.muon, ["levanter"]),
    "muon_moonlight": (torch_drivers.moonlight, ["MoonshotAI/Moonlight c2ad5b20c605"]),
    "muon_polar_express": (torch_drivers.muon, [KELLER, "NoahAmsel/PolarExpress 5454910920ca"]),
    "muon_quintic_tuned": (torch_drivers.muon, [KELLER, "emerging-optimizers"]),
    "muonw_torch": (torch_drivers.torch_muon, ["torch"]),
    "normuon": (torch_drivers.normuon, ["zichongli5/NorMuon d45c9a4280d7"]),
    "rmsprop": (jax_drivers.rmsprop, ["levanter"]),
    "scion": (torch_drivers.scion, ["LIONS-EPFL/scion f58a393e0103"]),
    "scion_levanter": (jax_drivers.scion, ["levanter"]),
    "sgd": (torch_drivers.sgd, ["torch"]),
    "sgd_nesterov": (torch_drivers.sgd, ["torch"]),
    "soap": (torch_drivers.soap, ["pytorch-optimizer"]),
    "soap_blocks": (torch_drivers.soap, ["pytorch-optimizer"]),
    "soap_levanter": (jax_drivers.soap, ["levanter"]),
    "soap_low_rank": (torch_drivers.soap, ["pytorch-optimizer"]),
}
FALLBACKS = {"adamw": torch_drivers.adamw, "lion": jax_drivers.lion}


def record(case: Case, driver: Driver) -> dict[str, Array]:
    """The case's `param/` tensors, as the implementation computes them."""
    keys, units = case.keys(), list(case.units())

    def falls_back(unit: Unit) -> bool:
        return unit.role in keys["fallback_roles"]

    own = iter(driver(keys, [unit for unit in units if not falls_back(unit)]))
    others = [unit for unit in units if falls_back(unit)]
    fallen = iter(FALLBACKS[keys["fallback"]["name"]](keys["fallback"], others) if others else [])
    weights: dict[str, list[Array]] = {}
    for unit in units:
        weights.setdefault(unit.param, []).append(next(fallen if falls_back(unit) else own))
    return {
        f"param/{step}/{param}": np.stack(weights[param])[:, step - 1].reshape(case.tensors[f"init/{param}"].shape)
        for step, param in case.expected()
    }


def largest_error(case: Case, recorded: dict[str, Array]) -> float:
    """||got - expected|| / ||expected - init||, as in `lathe optim replay`. It is NaN if any weight is."""
    errors = []
    for step, param in case.expected():
        expected, got = case.tensors[f"param/{step}/{param}"], recorded[f"param/{step}/{param}"].astype(np.float32)
        error = np.linalg.norm(got - expected)
        errors.append(error / np.linalg.norm(expected - case.tensors[f"init/{param}"]) if error else 0.0)
    return float(np.max(errors))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m golden.record", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="names from the table in record.py; by default all")
    parser.add_argument("--clones", type=Path, metavar="DIR", help="the folder that holds the cloned repositories")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--check", action="store_true", help="compare with the committed files, and write nothing")
    action.add_argument("--to", type=Path, metavar="DIR", help="write the files into this folder")
    new = parser.add_argument_group("a new case")
    new.add_argument("--seed", type=int, help="draw new inputs from this seed")
    new.add_argument("--optimizer", metavar="YAML", help="the section, with every key; by default the committed one")
    new.add_argument("--steps", type=int, default=10, help="default: %(default)s")
    new.add_argument("--tolerance", type=float, default=1e-4, help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no driver for {', '.join(sorted(unknown))}; add a row to CASES in {__file__}")
    if arguments.seed is None and arguments.optimizer:
        parser.error("--optimizer needs --seed")
    if arguments.seed is not None and arguments.check:
        parser.error("--seed makes a new case, so it needs --to")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    torch_drivers.clones = arguments.clones
    failed = False
    for name in arguments.cases or CASES:
        driver, sources = CASES[name]
        if not arguments.clones and (repositories := [source for source in sources if "/" in source]):
            print(f"{name:20} skipped: needs --clones, with {' and '.join(repositories)}")
            failed |= name in arguments.cases
            continue
        source = " with ".join(source if "/" in source else f"{source} {version(source)}" for source in sources)
        path = GOLDEN / f"{name}.safetensors"
        if arguments.seed is None:
            case = Case.read(path)
        else:
            optimizer = arguments.optimizer or Case.read(path).metadata["optimizer"]
            case = draw_case(arguments.seed, optimizer, arguments.steps, arguments.tolerance)
            if case.keys()["name"] == "soap" and case.keys()["block_size"]:
                sys.exit(f"{name}: on drawn gradients, SOAP's blocks depend on the eigensolver; use block_size: 0")
            source += f"; inputs from seed {arguments.seed}"
        recorded = record(case, driver)
        if arguments.check:
            error = largest_error(case, recorded)
            passed = error <= float(case.metadata["tolerance"])
            failed |= not passed
            print(f"{name:20} {'ok' if passed else 'DIFFERS':8} {error:.1e}  {source}", flush=True)
        else:
            arguments.to.mkdir(parents=True, exist_ok=True)
            metadata = case.metadata | {"source": f"{source}; recorded by tests/golden/record.py"}
            Case(metadata, case.tensors | recorded).write(arguments.to / path.name)
            print(f"{name:20} written  {source}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
