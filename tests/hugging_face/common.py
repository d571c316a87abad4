"""What the checks against an installed transformers share."""

import json
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

CHECKOUT = Path(__file__).resolve().parents[2]
LATHE = CHECKOUT / "build" / "lathe"


def lathe(*arguments: str | Path) -> str:
    result = subprocess.run([LATHE, *arguments], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"lathe {arguments[0]} failed:\n{result.stderr}")
    return result.stdout


def require(holds: bool, claim: str) -> None:
    print(f"{'ok    ' if holds else 'FAILED'}  {claim}", flush=True)
    if not holds:
        sys.exit(1)


def is_after_layers(key: str, config: Any) -> bool:  # noqa: ANN401
    return key.startswith("model.layers.") and int(key.split(".")[2]) >= config.num_hidden_layers


def load(folder: Path) -> Any:  # noqa: ANN401
    """In fp32. Every tensor must have its place, and every place its tensor."""
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    # transformers loads multi-token layers only to generate with them.
    info["unexpected_keys"] = [key for key in info["unexpected_keys"] if not is_after_layers(key, model.config)]
    if any(info.values()):
        sys.exit(f"{folder} does not load cleanly: {info}")
    return model.eval()


def write_shard(path: Path, ids: Sequence[int]) -> None:
    path.write_bytes(struct.pack(f"<3i1012x{len(ids)}H", 20240520, 1, len(ids), *ids))


def their_loss(model: torch.nn.Module, ids: Sequence[int], seq_len: int) -> float:
    tokens = torch.tensor(ids)
    with torch.no_grad():
        logits = model(tokens[:-1].view(-1, seq_len)).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:]).item()


def our_loss(folder: Path, shard: Path, seq_len: int) -> float:
    return json.loads(lathe("eval", folder, "--json", f"data.val={shard}", f"train.seq_len={seq_len}"))["val_loss"]
