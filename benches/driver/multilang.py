"""How much of its own speed a pystorm bolt keeps under streamd."""

import json
import random
import sys
from pathlib import Path
from statistics import median

from .footprint import expect
from .jobs import BENCHES
from .process import call, emptied, timed
from .streamd import Streamd

PURE = {"exactly-once": "true", "at-least-once": "false"}
WORDS_A_LINE = 5


def share(guarantee: str) -> str:
    return f"multilang, {guarantee}: % of the bolt's rate alone"


def install_pystorm(venv: Path) -> Path:
    call([sys.executable, "-m", "venv", venv])
    call([venv / "bin/pip", "install", "--quiet", "--disable-pip-version-check", "pystorm==3.1.4"])
    return venv / "bin/python3"


def write_inputs(folder: Path, count: int) -> None:
    """The lines, and the messages that streamd makes of them."""
    draw = random.Random(1)
    lines = [" ".join(f"word{draw.randrange(10_000)}" for _ in range(WORDS_A_LINE)) for _ in range(count)]
    (folder / "lines.txt").write_text("".join(f"{line}\n" for line in lines))
    context = {"taskid": 2, "componentid": "split", "source->stream->fields": {"lines": {"default": ["line"]}}}
    messages = [
        {"pidDir": str(folder), "conf": {}, "context": context},
        *({"id": str(n), "comp": "lines", "stream": "default", "task": 1, "tuple": [it]} for n, it in enumerate(lines)),
    ]
    (folder / "messages").write_text("".join(json.dumps(it, separators=(",", ":")) + "\nend\n" for it in messages))


def pystorm(streamd: Streamd, runs: int) -> dict[str, float]:
    python = install_pystorm(streamd.setup.work / "pystorm")
    out, count = emptied(streamd.setup.work / "out/multilang"), streamd.setup.scaled(100_000)
    write_inputs(out, count)
    topology, total = BENCHES / "topologies/multilang.toml", out / "total"
    alone: list[str | Path] = [
        "/bin/sh",
        "-c",
        'exec "$0" "$1" <messages >/dev/null',
        python,
        topology.with_name("split.py"),
    ]
    own_seconds: list[float] = []
    seconds: dict[str, list[float]] = {guarantee: [] for guarantee in PURE}
    for _ in range(runs):
        own_seconds.append(timed([alone], out).seconds)
        for guarantee, pure in PURE.items():
            total.unlink(missing_ok=True)
            command = streamd.run(topology, INPUT=out / "lines.txt", OUTPUT=total, PYTHON=python, PURE=pure)
            seconds[guarantee].append(timed([command], out).seconds)
            expect(total, [str(count * WORDS_A_LINE)])
    shares = {share(guarantee): median(own_seconds) / median(it) * 100 for guarantee, it in seconds.items()}
    return {"multilang: lines a second, alone": count / median(own_seconds), **shares}
