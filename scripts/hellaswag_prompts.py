"""Prints HellaSwag's examples with the prompts of lm-evaluation-harness, as JSON Lines for `lathe eval --choices`."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

BRACKETED = re.compile(r"\[.*?\]")


def cleaned(text: str) -> str:
    """Without WikiHow's markup. The published scores depend on the order of these steps, and on each running once."""
    return BRACKETED.sub("", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def prompt(example: dict[str, Any]) -> dict[str, Any]:
    context = f"{example['activity_label']}: {example['ctx_a']} {example['ctx_b'].capitalize()}"
    return {"context": cleaned(context), "choices": list(map(cleaned, example["endings"])), "label": example["label"]}


def prompts(path: Path) -> list[str]:
    lines = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                lines.append(json.dumps(prompt(json.loads(line))))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            sys.exit(f"{path}:{number}: is not an example of HellaSwag in UTF-8 ({type(error).__name__}: {error})")
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="such as hellaswag_val.jsonl")
    try:
        print(*prompts(parser.parse_args().file), sep="\n")
    except OSError as error:
        sys.exit(str(error))
