"""How quickly a cluster starts and recovers, and what it costs when idle. Each probe checks its answer."""

import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median

from .cluster import Cluster, wait_until
from .footprint import IDLE_SECONDS, cpu_seconds
from .jobs import BENCHES
from .process import BenchError, emptied
from .streamd import PROJECT, Streamd

READY = "cluster: seconds until three nodes are ready"
FIRST_TUPLE = "cluster: seconds from submit to first output"
WORKER_KILLED = "cluster: seconds from a killed worker to output"
LEADER_KILLED = "cluster: seconds from a killed leader to output"
IDLE_MIB = "idle node with one worker: MiB"
IDLE_PERCENT = "idle node with one worker: % of a core"
FALSE_ALARMS = "saturated cluster: false alarms in 10 minutes"
SATURATION_SECONDS = 600
ALARM = r"node \S+ (?:is down|leads)"
# A checkpoint that was under way at a fault can still be published, but not this many.
CHECKPOINTS_OF_FLOW = 5


def cluster_of(streamd: Streamd, size: int) -> Cluster:
    return Cluster(streamd.built("streamd"), emptied(streamd.setup.work / "out/cluster"), size)


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def await_growth(path: Path) -> float:
    before = size_of(path)
    wait_until(f"{path} grows", lambda: size_of(path) > before)
    return time.perf_counter()


def seconds_to_flow(output: Path, fault: Callable[[], None]) -> float:
    """From the fault to the end of the longest pause after it."""
    await_growth(output)
    struck = time.perf_counter()
    fault()
    times = [struck, *(await_growth(output) for _ in range(CHECKPOINTS_OF_FLOW))]
    return max(pairwise(times), key=lambda pause: pause[1] - pause[0])[1] - struck


def recover_once(streamd: Streamd, turn: int) -> dict[str, float]:
    cluster, started = cluster_of(streamd, 3), time.perf_counter()
    with cluster:
        ready, output = time.perf_counter(), cluster.folder / "numbers.tsv"
        cluster.client("submit", BENCHES / "topologies/pulse.toml", f"--set=OUTPUT={output}")
        wait_until("there is output", lambda: size_of(output) > 0)
        figures = {READY: ready - started, FIRST_TUPLE: time.perf_counter() - ready}
        worker = cluster.workers("pulse")[turn % 3]
        figures[WORKER_KILLED] = seconds_to_flow(output, lambda: os.kill(worker, signal.SIGKILL))
        leader = cluster.leader()
        figures[LEADER_KILLED] = seconds_to_flow(output, lambda: cluster.kill(leader))
        cluster.client("kill", "pulse")
    numbers = sorted(map(int, output.read_text().split()))
    if numbers != list(range(len(numbers))):
        raise BenchError(f"wrong output: {output} should hold each number once")
    return figures


def recovery(streamd: Streamd, runs: int) -> dict[str, float]:
    samples = defaultdict(list)
    for turn in range(runs):
        for figure, seconds in recover_once(streamd, turn).items():
            samples[figure].append(seconds)
    return {figure: median(seconds) for figure, seconds in samples.items()}


def rss_kib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0])


def idle_node(streamd: Streamd, _runs: int) -> dict[str, float]:
    with cluster_of(streamd, 1) as cluster:
        topology = cluster.folder / "counter.toml"
        topology.write_text((PROJECT / "topologies/counter.toml").read_text().replace("workers = 3", "workers = 1"))
        cluster.client("submit", topology, "--set=OUTPUT=totals.tsv")
        cluster.client("feed", "counter", "numbers", stdin='{"id": 7, "count": 3}')
        if (answer := cluster.client("query", "counter", "totals")) != '{"id":7,"total":3}\n':
            raise BenchError(f"the idle node answered {answer!r}")
        processes = cluster.processes("counter")
        before = sum(map(cpu_seconds, processes))
        time.sleep(IDLE_SECONDS)
        return {
            IDLE_PERCENT: (sum(map(cpu_seconds, processes)) - before) / IDLE_SECONDS * 100,
            IDLE_MIB: sum(map(rss_kib, processes)) / 1024,
        }


def saturation(streamd: Streamd, _runs: int) -> dict[str, float]:
    """Nothing fails here, so every node that is given up on, election and rollback is a false alarm."""
    with cluster_of(streamd, 3) as cluster:
        cluster.client("submit", BENCHES / "topologies/relay.toml", f"--set=TUPLES={2**62}")
        starts = {name: len(cluster.log(name)) for name in cluster.nodes}
        time.sleep(SATURATION_SECONDS * streamd.setup.scale)
        status = cluster.json("status", "relay")
        if not status["components"][0]["acked"]:
            raise BenchError(f"the saturating topology did nothing: {status}")
        news = "".join(cluster.log(name)[start:] for name, start in starts.items())
    return {FALSE_ALARMS: max(len(re.findall(ALARM, news)), status["last_setback"] is not None)}


PROBES: dict[str, Callable[[Streamd, int], dict[str, float]]] = {"recovery": recovery, "idle-node": idle_node}
OPTIONAL_PROBES: dict[str, Callable[[Streamd, int], dict[str, float]]] = {"saturation": saturation}
