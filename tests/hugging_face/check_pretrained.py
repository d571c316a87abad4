"""Compares lathe with transformers on real weights: the loss, a greedy continuation, and a short Muon fine-tune."""

import argparse
import tempfile
from pathlib import Path

import torch
import transformers
from common import CHECKOUT, lathe, load, our_loss, require, their_loss, write_shard
from huggingface_hub import snapshot_download

SEQ_LEN = 128
PROMPT = "The lathe is a machine tool that"
NEW_TOKENS = 24


def check_inference(source: Path, val: Path, val_ids: list[int]) -> float:
    model = load(source)
    ours, theirs = our_loss(source, val, SEQ_LEN), their_loss(model, val_ids, SEQ_LEN)
    require(abs(ours - theirs) < 1e-4, f"loss {ours:.6f}, and {theirs:.6f} in transformers")

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=None, pad_token_id=0)
    text = lathe("sample", source, "--prompt", PROMPT, "--tokens", str(NEW_TOKENS), "--temperature", "0", "--raw")
    require(text == tokenizer.decode(ids[0]), f"the same greedy continuation: {text!r}")
    return ours


def fine_tune(source: Path, text: Path, steps: int, scratch: Path) -> Path:
    (scratch / "run.yaml").write_text(
        f"out: {scratch / 'run'}\n"
        f"model: {{init_from: {source}}}\n"
        f"data: {{train: {text}}}\n"
        f"train: {{steps: {steps}, seq_len: {SEQ_LEN}, batch_size: 1}}\n"
        "schedule: {name: constant}\n"
        "optimizer: {name: muon, lr: 2e-3, weight_decay: 0, fallback: {lr: 5e-5}}\n"
    )
    lathe("train", scratch / "run.yaml")
    return scratch / "run"


def check(source: Path, steps: int, scratch: Path) -> None:
    # The end of one page of the manual is held out, and the rest of it is trained on.
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    page = (CHECKOUT / "docs" / "optimizers.md").read_text()
    (scratch / "train.txt").write_text(page[:-2000])
    val, val_ids = scratch / "val.bin", tokenizer(page[-2000:]).input_ids[: 2 * SEQ_LEN + 1]
    write_shard(val, val_ids)
    before = check_inference(source, val, val_ids)
    if steps == 0:
        return

    run = fine_tune(source, scratch / "train.txt", steps, scratch)
    after = our_loss(run, val, SEQ_LEN)
    require(after < before, f"{steps} steps of Muon take the held-out loss from {before:.4f} to {after:.4f}")
    lathe("export", run, "--to", scratch / "exported")
    theirs = their_loss(load(scratch / "exported"), val_ids, SEQ_LEN)
    require(abs(after - theirs) < 1e-4, f"loss {after:.6f}, and {theirs:.6f} from its export in transformers")
    exported = transformers.AutoTokenizer.from_pretrained(scratch / "exported")
    require(exported(page).input_ids == tokenizer(page).input_ids, "the export's tokenizer gives the same ids")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="its name on the Hugging Face Hub")
    parser.add_argument("--steps", type=int, default=4, help="of fine-tuning; 0 for none")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    files = ["config.json", "model*.safetensors*", "tokenizer.json", "tokenizer_config.json"]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        check(Path(snapshot_download(arguments.model, allow_patterns=files)), arguments.steps, Path(folder))
