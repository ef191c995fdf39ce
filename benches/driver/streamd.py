"""Building and starting streamd. A row of its own is an entry in `ENGINES` and a way to prepare it."""

import json
import os
import sys
from datetime import datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import ClassVar

from .jobs import BENCHES, FILES, Job, Setup
from .process import BenchError, Command, call

PROJECT = BENCHES.parent
BUILD = ["cargo", "build", "--locked", "--bin", "streamd", "--bench", "rust_api"]


@cache
def epoch_millis(time: bytes) -> bytes:
    return b"%d" % round(datetime.fromisoformat(time.decode()).timestamp() * 1000)


def with_epoch_millis(line: bytes) -> bytes:
    """streamd writes `window_start` as RFC 3339. A line that has none stays as it is, and so counts as wrong."""
    start, tab, rest = line.partition(b"\t")
    try:
        return epoch_millis(start) + tab + rest
    except ValueError:
        return line


class Streamd:
    ENGINES: ClassVar = {
        "streamd": list(FILES),
        "streamd-checkpoints": list(FILES),
        "streamd-rust": ["wordcount", "relay"],
        "streamd-rust-acked": ["wordcount", "relay"],
        "streamd-cluster-acked": ["relay"],
    }

    def __init__(self, setup: Setup, binaries: Path | None) -> None:
        self.setup, self.given_binaries = setup, binaries

    def jobs(self) -> list[Job]:
        ways = {"streamd-rust": self.from_rust, "streamd-cluster": self.on_cluster}
        return [
            Job(
                engine,
                workload,
                partial(ways.get(engine.removesuffix("-acked"), self.from_file), engine, workload),
                with_epoch_millis if workload in ("logstats", "ads") else bytes,
            )
            for engine, workloads in self.ENGINES.items()
            for workload in workloads
        ]

    @cached_property
    def binaries(self) -> Path:
        if self.given_binaries:
            return self.given_binaries
        call([*BUILD, "--release"], PROJECT)
        metadata = json.loads(call(["cargo", "metadata", "--no-deps", "--format-version=1"], PROJECT))
        return Path(metadata["target_directory"]) / "release"

    def built(self, pattern: str) -> Path:
        programs = [path for path in self.binaries.glob(pattern) if not path.suffix and os.access(path, os.X_OK)]
        if not programs:
            raise BenchError(f"{self.binaries / pattern} is missing; `{' '.join(BUILD)} --release` builds it")
        return max(programs, key=lambda path: path.stat().st_mtime)

    @property
    def rust_api(self) -> Path:
        return self.built("deps/rust_api-*")

    def run(self, topology: Path, **variables: str | Path) -> list[str | Path]:
        return [self.built("streamd"), "run", topology, *(f"--set={name}={value}" for name, value in variables.items())]

    def from_file(self, engine: str, workload: str, out: Path) -> list[Command]:
        topology = PROJECT / "topologies" / f"{workload}.toml"
        command = self.run(topology, INPUT=self.setup.source(workload), OUTPUT=out / "part-0")
        return [[*command, "--state-dir", out / "state"] if engine == "streamd-checkpoints" else command]

    def from_rust(self, engine: str, workload: str, out: Path) -> list[Command]:
        mode: Command = ["--acked"] if engine == "streamd-rust-acked" else ["--state-dir", out / "state"]
        return [[self.rust_api, *mode, workload, self.setup.source(workload), out]]

    def on_cluster(self, engine: str, workload: str, out: Path) -> list[Command]:
        return [[sys.executable, BENCHES / "cluster_relay.py", self.built("streamd"), self.setup.source(workload), out]]
