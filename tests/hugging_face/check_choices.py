"""Compares the scores of `lathe eval --choices` with log-likelihoods from transformers, on real weights."""

import argparse
import json
import tempfile
from pathlib import Path

import torch
import transformers
from common import lathe, load, require
from huggingface_hub import snapshot_download

# Each is a context, the right choice, and the wrong ones.
EXAMPLES = [
    ("A dog", "barks.", "meows."),
    ("The capital of France is", "Paris.", "a kind of soup.", "Berlin."),
    ("She put the kettle on and", "made a pot of tea.", "flew to the moon.", "tea of pot a made."),
    ("Water freezes at", "0 degrees Celsius.", "100 degrees Celsius."),
    ("The turner clamps the wood in the lathe. Then he", "starts the motor.", "eats the chisel."),
    ("Two and two make", "four", "five", "twenty-two", "4444"),
    ("It isn't that we can't;", "it's that we won't.", "they'll've'd."),
    ("for (int i = 0; i < n;", "++i) {", "banana) {"),
    ("Question: Which is larger, a whale or a mouse?\nAnswer:", "a whale", "a mouse"),
    ("One trailing space ", "follows.", "went."),
    ("Three trailing spaces   ", "follow.", "go."),
    ("A line ends here.\n", "Another begins.", "ends A."),
    ("A tab and two newlines\t\n\n", "came first.", "first came."),
    ("A no-break space\u00a0", "is white space.", "is a fish."),
    ("A wide space\u3000", "is too.", "too is."),
    ("  Leading spaces stay, and", "so do these.", "  these also."),
    ("The choice ends in", "a space ", "a newline\n"),
    ("", "Once upon a time", "time a upon Once"),
    ("", "I", "zq"),
    ("   ", "Only spaces came before.", "Before came spaces only."),
    ("Le garçon a commandé un", "café crème.", "éléphant à l'œil."),
    ("Die Straße ist", "sehr schön.", "Käse über."),
    ("東京は日本の", "首都です。", "りんごです。"),
    ("Москва — столица", "России.", "яблока."),
    ("I love it 😀", "😀😀", "🦑"),
    ("A combining accent: cafe\u0301", "au lait", "e\u0301e\u0301"),
    ('He said, "wait\\', 'here."', "\\\\"),
    ("The end.<|endoftext|>A new story", "begins.", "the the."),
    ("It costs $1,234.", "That is a lot.", "56"),
    ("The wheel turns, and the shaving falls. " * 130 + "The wheel", "turns.", "sings a song of the sea."),
]


def their_score(model: torch.nn.Module, ids: list[int], continuation: int) -> float:
    tokens = torch.tensor(ids)
    logits = model(tokens[None, :-1], logits_to_keep=continuation).logits[0]
    return -torch.nn.functional.cross_entropy(logits.double(), tokens[-continuation:], reduction="sum").item()


def check(source: Path, scratch: Path) -> None:
    # The right choice moves from place to place.
    lines = []
    for i, (context, right, *choices) in enumerate(EXAMPLES):
        label = i % (len(choices) + 1)
        choices.insert(label, right)
        lines.append((context, choices, label))
    file, to = scratch / "choices.jsonl", scratch / "scores.jsonl"
    records = (dict(zip(("context", "choices", "label"), line, strict=True)) for line in lines)
    file.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    result = json.loads(lathe("eval", source, "--choices", file, "--to", to, "--json", "train.precision=fp32"))

    model, tokenizer = load(source), transformers.AutoTokenizer.from_pretrained(source)
    kept = model.config.max_position_embeddings + 1
    errors: list[float] = []
    wins = {"acc": 0, "acc_norm": 0, "acc_token": 0}
    truncated = 0
    for (context, choices, label), ours in zip(lines, map(json.loads, to.read_text().splitlines()), strict=True):
        alone = len(tokenizer(context.rstrip()).input_ids)
        joined = [tokenizer(f"{context} {choice}").input_ids for choice in choices]
        counts = [len(ids) - alone for ids in joined]
        joined = [ids if alone else [tokenizer.eos_token_id, *ids] for ids in joined]
        truncated += any(len(ids) > kept for ids in joined)
        theirs = [their_score(model, ids[-kept:], count) for ids, count in zip(joined, counts, strict=True)]
        errors += [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
        for name, divisors in zip(wins, ([1] * len(choices), list(map(len, choices)), counts), strict=True):
            merits = [score / divisor for score, divisor in zip(theirs, divisors, strict=True)]
            wins[name] += merits.index(max(merits)) == label

    require(all(error < 1e-3 for error in errors), f"{len(errors)} log-likelihoods differ by at most {max(errors):.2g}")
    require(result["truncated"] == truncated, f"{truncated} of {len(lines)} examples truncated")
    for name, won in wins.items():
        share = won / len(lines)
        require(result[name] == share, f"{name} {result[name]:.4f}, and {share:.4f} in transformers")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="its name on the Hugging Face Hub")
    files = ["config.json", "model*.safetensors*", "tokenizer.json", "tokenizer_config.json"]
    source = Path(snapshot_download(parser.parse_args().model, allow_patterns=files))
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        check(source, Path(folder))
