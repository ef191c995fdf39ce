"""The workloads, and what an engine must say to be measured on one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .process import Command

BENCHES = Path(__file__).resolve().parent.parent
FILES = {"wordcount": "words.txt", "logstats": "access.log", "ads": "events.jsonl"}
WORKLOADS = [*FILES, "relay"]


def read_through(path: Path) -> int:
    """Brings a file into the page cache, and counts its lines."""
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


@dataclass(frozen=True)
class Setup:
    work: Path
    inputs: Path
    scale: float

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    @property
    def tuples(self) -> int:
        """The size of `relay`."""
        return self.scaled(20_000_000)

    def input_file(self, workload: str) -> Path:
        return self.inputs / FILES[workload]

    def records(self, workload: str) -> int:
        return read_through(self.input_file(workload)) if workload in FILES else self.tuples

    def source(self, workload: str) -> str:
        """The argument that names a workload's input. A file is in the page cache afterwards."""
        records = self.records(workload)
        return str(self.input_file(workload) if workload in FILES else records)


@dataclass(frozen=True)
class Job:
    """One engine on one workload."""

    engine: str
    workload: str
    prepare: Callable[[Path], list[Command]]
    """Does what is not timed, and gives the processes to time. They write `part-*` files into the given folder."""
    normalize: Callable[[bytes], bytes] = bytes
    """Turns a line of its output into the oracle's notation."""
