#!/usr/bin/env python3
"""Writes tests/data_files/fp8/casts.safetensors: a matrix, and its fp8 codes and scales by PyTorch's float8_e4m3fn."""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

BLOCK = 128


def awkward_matrix() -> Tensor:
    """Magnitudes over 30 binades, so that many codes are subnormal or ties, and the blocks at each rule's edge."""
    torch.manual_seed(1)
    x = torch.randn(133, 136) * 2.0 ** torch.randint(-20, 10, (133, 136))
    x[0], x[:, 1] = 0.0, -0.0
    x[2], x[:, 3] = x[2] * 2.0**-62, x[:, 3] * 2.0**-66  # around the least scale
    x[4, 5], x[6, 7] = 1.75 * 2**13, -(1.75 + 2**-7) * 2**13  # the last that keeps an exponent, and the next
    x[8, 130] = 2.0**100
    x[130, 9], x[131, 133] = math.inf, math.nan
    return x.bfloat16()


def cast(x: Tensor, height: int) -> tuple[Tensor, Tensor]:
    """The codes of x in blocks of height x 128, and the blocks' scales."""
    codes = torch.empty(x.shape, dtype=torch.uint8)
    scales = torch.empty(math.ceil(x.shape[0] / height), math.ceil(x.shape[1] / BLOCK))
    for i in range(scales.shape[0]):
        for j in range(scales.shape[1]):
            place = slice(i * height, (i + 1) * height), slice(j * BLOCK, (j + 1) * BLOCK)
            largest = x[place].double().abs().max().item()
            scales[i, j] = next((2.0**e for e in range(-54, 128) if largest <= 448 * 2.0**e), math.nan)
            codes[place] = (x[place].float() / scales[i, j]).to(torch.float8_e4m3fn).view(torch.uint8)
    return codes, scales


def main() -> None:
    x = awkward_matrix()
    tensors = {"x": x, "values": torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()}
    for name, factor, height in [("rows", x, 1), ("columns", x.T, 1), ("squares", x, BLOCK)]:
        tensors[f"{name}.codes"], tensors[f"{name}.scales"] = cast(factor, height)
    folder = Path(__file__).resolve().parent.parent / "tests" / "data_files" / "fp8"
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "casts.safetensors")


if __name__ == "__main__":
    main()
