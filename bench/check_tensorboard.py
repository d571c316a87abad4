"""Checks lathe's event files with TensorBoard's own reader.

python bench/check_tensorboard.py RUN...    compares each run's scalars with its metrics.jsonl and diagnostics.jsonl
python bench/check_tensorboard.py --record  prints the bytes that tests/apps/event_file_test.cpp expects
"""

import argparse
import io
import json
import math
import struct
import sys
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

Scalars = dict[str, list[tuple[int, bytes]]]


def as_fp32(value: float | None) -> bytes:
    return struct.pack("<f", math.nan if value is None or math.isnan(value) else value)


def read_log(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def by_tag(diagnostics: dict[str, Any]) -> dict[str, Any]:
    fields = {f"noise/{key}": value for key, value in diagnostics.get("noise", {}).items()}
    for key, values in diagnostics["layers"].items():
        fields |= {f"layers/{key}/{layer}": value for layer, value in enumerate(values)}
    for name, values in diagnostics["params"].items():
        fields |= {f"{key}/{name}": value for key, value in values.items()}
    return {"step": diagnostics["step"], **fields}


def logged_scalars(run: Path) -> Scalars:
    scalars: Scalars = {}
    lines = read_log(run / "metrics.jsonl")
    if (run / "diagnostics.jsonl").exists():
        lines += map(by_tag, read_log(run / "diagnostics.jsonl"))
    for fields in lines:
        for key, value in fields.items():
            if key != "step" and not isinstance(value, bool | list):
                scalars.setdefault(key, []).append((fields["step"], as_fp32(value)))
    return scalars


def event_scalars(run: Path) -> Scalars:
    events = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(event.step, as_fp32(event.value)) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def check(run: Path) -> bool:
    logged, read = logged_scalars(run), event_scalars(run)
    wrong = sorted(key for key in logged.keys() | read.keys() if logged.get(key) != read.get(key))
    count = sum(len(values) for values in read.values())
    print(f"{run}: " + (f"differs in {', '.join(wrong)}" if wrong else f"all {count} values of {len(read)} tags agree"))
    return not wrong


def record() -> str:
    scalars = {"tokens": 614400, "loss": 2.5, "lr": 1e-3, "grad_norm": math.nan}
    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])
    output = io.BytesIO()
    writer = RecordWriter(output)
    for event in (
        Event(wall_time=1.75e9, file_version="brain.Event:2"),
        Event(wall_time=1.75e9, session_log=SessionLog(status=SessionLog.START)),
        Event(wall_time=1.75e9 + 0.5, step=300, summary=summary),
    ):
        writer.write(event.SerializeToString())
    return output.getvalue().hex()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if arguments.record:
        print(record())
    elif not arguments.runs:
        parser.error("name a run, or give --record")
    agreements = [check(run) for run in arguments.runs]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
