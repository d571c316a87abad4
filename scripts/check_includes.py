"""Checks that includes between the code folders run one way only. Paths are relative to the checkout."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LIBRARIES = {"runtime", "model", "optim", "data", "dist"}
PRODUCT = {*LIBRARIES, "apps"}
# What each top folder may include besides itself.
MAY_USE = {
    "runtime": set(),
    "model": {"runtime"},
    "optim": {"runtime"},
    "data": {"runtime"},
    "dist": {"runtime", "optim"},
    "apps": LIBRARIES,
    "examples": LIBRARIES,
    "bench": PRODUCT,
    "tests": {*PRODUCT, "examples"},
}

BACK_ENDS = {"runtime/reference/", "runtime/cpu/", "runtime/cuda/"}
# Narrower rules: the files under each of these may not include from those folders, unless they lie in them.
MUST_NOT_USE = {
    "model/": {*BACK_ENDS, "runtime/host/"},
    "data/": BACK_ENDS,
    "runtime/ops/": BACK_ENDS,
    "apps/train/": {*BACK_ENDS, "apps/sweep/", "apps/report/"},
    "apps/sweep/": {"apps/report/"},
    "optim/": {"optim/rules/"},
    "optim/rules/": {*BACK_ENDS, "runtime/host/"},
    "dist/": {"optim/rules/"},
    **{back_end: {*BACK_ENDS, "runtime/ops/"} for back_end in BACK_ENDS},
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def objection(path: Path, header: str) -> str | None:
    folder = path.parts[0]
    parts = header.split("/")
    if ".." in parts or "." in parts:
        return f"name {header} from the root of the checkout"
    allowed = {folder, *MAY_USE[folder]}
    if parts[0] in MAY_USE.keys() - allowed:
        return f"{folder}/ includes {header}, but may use only {', '.join(sorted(allowed))}"
    for user, banned in MUST_NOT_USE.items():
        for used in banned:
            if path.is_relative_to(user) and header.startswith(used) and not path.is_relative_to(used):
                return f"{user} includes {header}, but must know nothing of {used}"
    return None


def violations(path: Path) -> Iterator[str]:
    if path.parts[0] not in MAY_USE:
        yield f"{path}: say in scripts/check_includes.py what {path.parts[0]} may include"
        return
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if (match := INCLUDE.match(line)) and (problem := objection(path, match[1])):
            yield f"{path}:{number}: {problem}"


def main() -> int:
    found = [message for name in sys.argv[1:] for message in violations(Path(name))]
    for message in found:
        print(message)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
