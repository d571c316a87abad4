"""Runs clang-tidy in parallel, and skips each file whose inputs have passed before. Run it from the checkout's root.

A pass is stored under a hash of the tool's version, the configuration, the flags and the source. It lists every header
that clang read, with a hash of each, and counts only while they all still match. Paths are stored relative to the
checkout, so all checkouts share one cache.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

TOOL = "clang-tidy-19"
ROOT = Path.cwd()
KEEP_SECONDS = 30 * 24 * 3600
# Sources that have no host compile command on a machine without the CUDA toolkit.
NEEDS_CUDA = ("runtime/cuda/", "dist/comm/nccl/", "tests/cuda/", "tests/emulator/")
# Sources that only a build without some library compiles, and whose flags they take in a build with it.
STAND_INS = {
    Path("runtime/cuda/not_built.cpp"): Path("runtime/cuda/driver/machine.cpp"),
    Path("runtime/cuda/attention/cudnn_not_built.cpp"): Path("runtime/cuda/driver/context.cpp"),
    Path("runtime/cuda/matmul/cutlass_not_built.cpp"): Path("runtime/cuda/driver/context.cpp"),
    Path("dist/comm/nccl/not_built.cpp"): Path("dist/comm/communicator.cpp"),
    Path("data/fetch/http_not_built.cpp"): Path("data/fetch/download.cpp"),
    Path("dist/comm/mpi_not_built.cpp"): Path("dist/comm/communicator.cpp"),
    **dict.fromkeys(Path("examples/extension").glob("*.cpp"), Path("examples/minimal_train.cpp")),
}
# Of GCC's flags, only those that change what the source means are passed on to clang.
FLAGS_WITH_VALUE = ("-isystem", "-iquote", "-include", "-x")
FLAG_PREFIXES = ("-D", "-U", "-I", "-std=", "-fopenmp", "-m")
# -H lists the headers that were read. Highway would otherwise parse each kernel once per instruction set.
EXTRA_FLAGS = ["-H", "-w", "-DHWY_COMPILE_ONLY_STATIC"]
# For sources that only nvcc compiles. CUTLASS offers its Hopper kernels by nvcc's version, which clang does not define.
CUDA_FLAGS = [
    "--cuda-host-only",
    "-nocudalib",
    "-D__CUDACC_VER_MAJOR__=(CUDA_VERSION/1000)",
    "-D__CUDACC_VER_MINOR__=(CUDA_VERSION%1000/10)",
]
HEADER_LINE = re.compile(r"\.+ (.+)")
NOISE_LINE = re.compile(r"\d+ warnings? (generated|treated as errors?)( when compiling for host)?\.?")


@dataclass(frozen=True)
class Unit:
    """A source file, and how the host compiler compiles it."""

    source: Path  # relative to the checkout
    directory: Path
    flags: list[str]


@dataclass
class Result:
    passed: bool
    cached: bool = False
    seconds_by_check: dict[str, float] = field(default_factory=dict)


def clang_flags(command: list[str]) -> list[str]:
    flags = []
    words = iter(command[1:])
    for word in words:
        if word in FLAGS_WITH_VALUE:
            flags += [word, next(words)]
        elif word.startswith(FLAG_PREFIXES):
            flags.append(word)
    return flags + EXTRA_FLAGS


def cuda_flags(command: list[str]) -> list[str]:
    toolkit = Path(command[0]).parent.parent
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("-isystem=") else [word])]
    folders = ["-isystem", f"{toolkit}/include/cccl", "-idirafter", f"{ROOT}/tests/tidy_include"]
    flags = ["cuda" if flag == "cu" else flag for flag in clang_flags(words)]
    return [*flags, f"--cuda-path={toolkit}", *folders, *CUDA_FLAGS]


def read_units(build: Path) -> tuple[dict[Path, Unit], bool]:
    """A compile command for each source in the checkout, the host's if it has one, and whether the build has CUDA."""
    units: dict[Path, Unit] = {}
    cuda_units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        command = shlex.split(entry["command"])
        path = Path(entry["directory"], entry["file"]).resolve()
        if path.is_relative_to(ROOT):
            source = path.relative_to(ROOT)
            found, flags = (cuda_units, cuda_flags) if Path(command[0]).name == "nvcc" else (units, clang_flags)
            found.setdefault(source, Unit(source, Path(entry["directory"]), flags(command)))
    for source, model in STAND_INS.items():
        if model in units:
            units.setdefault(source, replace(units[model], source=source))
    return cuda_units | units, bool(cuda_units)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@functools.cache
def file_digest(path: Path) -> str:
    return digest(path.read_bytes()) if path.is_file() else "absent"


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        version = subprocess.run([TOOL, "--version"], check=True, capture_output=True, text=True).stdout
        self.version = [line for line in version.splitlines() if "version" in line]

    def has_passed(self, unit: Unit) -> bool:
        for record in self.folder.glob(f"{self._key(unit)}-*.json"):
            headers = json.loads(record.read_bytes())
            if all(file_digest(ROOT / name) == expected for name, expected in headers.items()):
                record.touch()
                return True
        return False

    def add_pass(self, unit: Unit, headers: set[Path], started: float) -> None:
        if any(path.stat().st_mtime > started for path in (ROOT / unit.source, *headers)):
            return  # edited meanwhile, so the hashes may not be those of what was checked
        names = {str(path).removeprefix(f"{ROOT}/"): file_digest(path) for path in headers}
        data = json.dumps(names, sort_keys=True).encode()
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
            draft.write(data)
        os.replace(draft.name, self.folder / f"{self._key(unit)}-{digest(data)}.json")

    def forget_unused(self) -> None:
        for record in self.folder.glob("*.json"):
            if record.stat().st_mtime < time.time() - KEEP_SECONDS:
                record.unlink(missing_ok=True)

    def _key(self, unit: Unit) -> str:
        configs = [file_digest(ROOT / folder / ".clang-tidy") for folder in unit.source.parents]
        flags = [flag.replace(str(ROOT), ".") for flag in unit.flags]
        inputs = [self.version, configs, flags, str(unit.source), file_digest(ROOT / unit.source)]
        return digest(json.dumps(inputs).encode())


def read_profile(folder: Path) -> dict[str, float]:
    return {
        name.removeprefix("time.clang-tidy.").removesuffix(".user"): seconds
        for path in folder.iterdir()
        for name, seconds in json.loads(path.read_bytes())["profile"].items()
        if name.endswith(".user")
    }


def check(unit: Unit, cache: Cache, profile: bool, started: float) -> Result:
    if not profile and cache.has_passed(unit):
        return Result(passed=True, cached=True)
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--enable-check-profile", f"--store-check-profile={scratch}"] if profile else []
        command = [TOOL, "--quiet", *options, str(ROOT / unit.source), "--", *unit.flags]
        run = subprocess.run(command, cwd=unit.directory, capture_output=True, text=True, errors="replace")
        result = Result(passed=run.returncode == 0, seconds_by_check=read_profile(Path(scratch)))
    headers = set()
    report = [f"{'passed' if result.passed else 'FAILED'} {unit.source}", *run.stdout.splitlines()]
    for line in run.stderr.splitlines():
        if match := HEADER_LINE.fullmatch(line):
            headers.add((unit.directory / match[1]).resolve())
        elif not NOISE_LINE.fullmatch(line):
            report.append(line)
    print("\n".join(report), flush=True)
    if result.passed:
        cache.add_pass(unit, headers, started)
    return result


def print_profile(results: list[Result]) -> None:
    totals: Counter[str] = Counter()
    for result in results:
        totals.update(result.seconds_by_check)
    for name, seconds in totals.most_common():
        print(f"{seconds:8.2f} s  {name}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder with compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are kept")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--complete", action="store_true", help="fail if the build does not compile a source")
    parser.add_argument("--profile", action="store_true", help="ignore the cache, and time each check")
    parser.add_argument("files", type=Path, nargs="+", help="headers are checked through the sources that include them")
    return parser.parse_args()


def main() -> int:
    started = time.time()
    args = parse_arguments()
    units, has_cuda = read_units(args.build)
    sources = [path for path in args.files if path.suffix in (".cpp", ".cu")]

    unchecked = [path for path in sources if path not in units]
    for path in unchecked:
        print(f"not checked: {path} has no host compile command in {args.build}/")
    forgotten = [path for path in unchecked if args.complete and (has_cuda or not str(path).startswith(NEEDS_CUDA))]

    cache = Cache(args.cache)
    with ThreadPoolExecutor(args.jobs) as pool:
        chosen = [units[path] for path in sources if path in units]
        results = list(pool.map(lambda unit: check(unit, cache, args.profile, started), chosen))
    cache.forget_unused()
    print_profile(results)

    failures = sum(not result.passed for result in results)
    cached = sum(result.cached for result in results)
    print(f"{len(results)} sources, {cached} from the cache, {failures} with findings, {time.time() - started:.0f} s")
    for path in forgotten:
        print(f"error: add {path} to a CMake target, or remove it")
    return 1 if failures or forgotten else 0


if __name__ == "__main__":
    sys.exit(main())
