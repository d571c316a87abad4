#!/usr/bin/env python3
"""Writes data/bpe/unicode_ranges.h: the classes that the installed `tokenizers` library gives each code point."""

from collections.abc import Iterable
from pathlib import Path

import tokenizers

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
HEADER = """\
// Written by bench/tokenize_unicode.py, which asks the `tokenizers` library ({version}) about every code point.
// The tables in a system's PCRE2 or ICU follow that system's version of Unicode, so ids would vary between machines.
#pragma once

namespace lathe::bpe {{

struct CodeRange {{
  char32_t first, last;
}};

// clang-format off
{tables}// clang-format on

}}  // namespace lathe::bpe
"""


def matching(pattern: str) -> set[str]:
    others = tokenizers.normalizers.Replace(tokenizers.Regex(f"[^{pattern}]+"), "")
    return set(others.normalize_str("".join(CHARACTERS)))


def digits() -> set[str]:
    pieces = tokenizers.pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str("ab".join(CHARACTERS))
    return {piece for piece, _ in pieces if len(piece) == 1}


def table(comment: str, name: str, characters: Iterable[str]) -> str:
    ranges: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        if ranges and ranges[-1][1] == code - 1:
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    lines = ["   "]
    for first, last in ranges:
        cell = f" {{{first:#x}, {last:#x}}},"
        if len(lines[-1] + cell) > 120:
            lines.append("   ")
        lines[-1] += cell
    return "\n".join([f"// {comment}", f"inline constexpr CodeRange {name}[] = {{", *lines, "};\n"])


def main() -> None:
    numbers = matching(r"\p{N}")
    tables = [
        table(r"\p{L}", "kLetters", matching(r"\p{L}")),
        table(r"\p{N}", "kNumbers", numbers),
        table(r"\s", "kSpaces", matching(r"\s")),
        table("What the Digits pre-tokenizer takes for digits besides kNumbers.", "kNewerDigits", digits() - numbers),
    ]
    path = Path(__file__).parent.parent / "data/bpe/unicode_ranges.h"
    path.write_text(HEADER.format(version=tokenizers.__version__, tables="\n".join(tables)))


if __name__ == "__main__":
    main()
