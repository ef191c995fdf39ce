"""What streamd costs besides throughput. Each probe checks its answer, and returns figures by name."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from .jobs import BENCHES
from .process import BenchError, emptied, timed
from .streamd import Streamd

TINY_MILLIS = "tiny topology: ms from start to end"
IDLE_PERCENT = "idle topology: % of a core"
KEYS_PEAK = "keys: peak MiB"
KEYS_RESTORE = "keys: seconds to restore"
IDLE_SECONDS = 10


def expect(path: Path, lines: list[str]) -> None:
    if sorted(path.read_text().splitlines()) != lines:
        raise BenchError(f"wrong output: {path} should hold {lines}")


def tiny(streamd: Streamd, runs: int) -> dict[str, float]:
    seconds = []
    for _ in range(runs * 5):
        out = emptied(streamd.setup.work / "out/tiny")
        seconds.append(timed([streamd.run(BENCHES / "topologies/tiny.toml", OUTPUT=out / "totals")], out).seconds)
        expect(out / "totals", ["0\t20", "1\t25"])
    return {TINY_MILLIS: median(seconds) * 1000}


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def idle(streamd: Streamd, _runs: int) -> dict[str, float]:
    out = emptied(streamd.setup.work / "out/idle")
    command = [*streamd.run(BENCHES / "topologies/idle.toml"), "--state-dir", out / "state"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=out, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdin and process.stdout
        print("hello", file=process.stdin, flush=True)
        answer = process.stdout.readline()
        before = cpu_seconds(process.pid)
        time.sleep(IDLE_SECONDS if answer else 0)
        used = cpu_seconds(process.pid) - before
        _, errors = process.communicate()
    if process.returncode or answer != "hello\t1\n":
        raise BenchError(f"the idle topology answered {answer!r}:\n{errors}")
    return {IDLE_PERCENT: used / IDLE_SECONDS * 100}


def keys(streamd: Streamd, runs: int) -> dict[str, float]:
    """The program fails unless the counts go on from where they were."""
    out, count = emptied(streamd.setup.work / "out/keys"), streamd.setup.scaled(10_000_000)
    command = [streamd.rust_api, "--state-dir", out / "state", "keys", str(count)]
    fill, *restores = (timed([[*map(str, command), str(restarts)]], out) for restarts in range(runs + 1))
    return {
        KEYS_PEAK: max(run.peak_rss_mib for run in (fill, *restores)),
        KEYS_RESTORE: median(run.seconds for run in restores),
    }


PROBES: dict[str, Callable[[Streamd, int], dict[str, float]]] = {"tiny": tiny, "idle": idle, "keys": keys}
