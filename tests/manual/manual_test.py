"""Runs the manual's commands, and follows its links. Usage: manual_test.py CHECKOUT LATHE [PAGE...]

The ```sh blocks of a page run in order, as one script, in a fresh copy of the checkout. Blocks that need a GPU, the
network, a cluster, root or a build are fenced ```bash, and only their `lathe` commands and flags are looked up.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The shipped configurations train on the docs and the source.
COPIED = ("configs", "docs", "examples", "tests", "runtime", "model", "optim", "dist", "data", "apps")
FOLDERS = (*COPIED, "bench", "scripts", "cmake", r"\.ci", r"\.github")
PATH = rf"(?<!\S)(?:{'|'.join(FOLDERS)})/[\w./*-]*"


def blocks(page: Path, language: str) -> Iterator[tuple[int, str]]:
    """Each block of that language, after the number of lines above it."""
    text = page.read_text("utf-8")
    return ((text.count("\n", 0, block.start(2)), block[2]) for block in FENCED.finditer(text) if block[1] == language)


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text("utf-8"))


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists():
            yield f"the link {link} leads to no file"
        elif anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            if anchor not in (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings):
                yield f"the link {link} leads to no heading"


def missing_files(page: Path, checkout: Path) -> Iterator[str]:
    paths = re.findall(rf"{PATH}(?!\S)", " ".join(re.findall(r"`([^`]+)`", prose(page))))
    # A command may name a file that it is about to make, so only scripts and configurations count.
    paths += re.findall(rf"{PATH}\.(?:yaml|sh|py|sbatch)\b", "".join(code for _, code in blocks(page, "bash")))
    # A quotation of C++ starts with its file's path.
    paths += [path for _, code in blocks(page, "cpp") for path in re.findall(rf"\A// ({PATH})$", code, re.MULTILINE)]
    for path in paths:
        if not any(checkout.glob(re.sub(r"\b(NAME|TARGET)\b", "*", path))):
            yield f"there is no {path}"


def unknown_flags(page: Path, lathe: Path) -> Iterator[str]:
    script = "".join(code for _, code in blocks(page, "bash")).replace("\\\n", " ")
    for call in re.findall(r"(?<![^\s/])(?<!--target )(?<!activate )lathe +([a-z][^#|;&\n]*)", script):
        words = call.partition(" --")[0].split()
        usage = subprocess.run([lathe, *words[:2], "--help"], capture_output=True, text=True, check=False).stdout
        if not re.search(rf"\b{re.escape(words[0])}\b.* \[OPTIONS\]", usage):
            yield f"there is no command lathe {words[0]}"
        for flag in set(re.findall(r" (--[\w-]+)", call)) - set(re.findall(r"--[\w-]+", usage)):
            yield f"lathe {words[0]} has no flag {flag}"


def write_samples(folder: Path) -> None:
    """The text that the manual's commands take as the reader's own: sentences of made-up words."""
    draw = random.Random(1)
    words = ["".join(draw.choices("etaoinshrdlcumwfgypbvk", k=draw.randint(2, 9))) for _ in range(8000)]
    documents = [" ".join(draw.choices(words, k=80)).capitalize() + "." for _ in range(600)]
    (folder / "corpus.txt").write_text("\n\n".join(documents[:500]) + "\n")
    (folder / "held-out.txt").write_text("\n\n".join(documents[500:]) + "\n")
    (folder / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents[:500]))


def failing_commands(page: Path, checkout: Path, lathe: Path) -> Iterator[str]:
    script = ""
    for lines_above, code in blocks(page, "sh"):  # the script has the page's line numbers
        script += "\n" * (lines_above - script.count("\n")) + code
    if not script:
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in COPIED:
            shutil.copytree(checkout / name, folder / name)
        shutil.copy(checkout / "README.md", folder)
        write_samples(folder)
        (folder / "build").mkdir()
        shutil.copy(Path(__file__).with_name("small_lathe.sh"), folder / "build/lathe")
        (folder / "build/page.sh").write_text("trap 'echo \"line $LINENO: $BASH_COMMAND\"' ERR; " + script, "utf-8")
        environment = os.environ | {
            "PATH": f"{folder / 'build'}:{os.environ['PATH']}",
            "REAL_LATHE": str(lathe),
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        }
        run = subprocess.run(
            ["bash", "-e", "build/page.sh"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
    if run.returncode:
        output = run.stdout.decode(errors="replace").splitlines()[-6:]
        yield "\n    ".join([f"a command exits with {run.returncode}:", *output])


def main(checkout: Path, lathe: Path, names: list[str]) -> int:
    manual = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    pages = [checkout / name for name in names] or [*manual, checkout / "CONTRIBUTING.md", checkout / "CHANGELOG.md"]

    def problems(page: Path) -> list[str]:
        found = list(broken_links(page))
        if page.name != "CHANGELOG.md":  # it names files and flags that are gone
            found += [*missing_files(page, checkout), *unknown_flags(page, lathe)]
        if page in manual:
            found += failing_commands(page, checkout, lathe)
        return [f"{page.relative_to(checkout)}: {problem}" for problem in found]

    with ThreadPoolExecutor(2) as pool:
        found = [problem for of_page in pool.map(problems, pages) for problem in of_page]
    print(*found, f"{len(found)} problems in {len(pages)} pages", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:]))
