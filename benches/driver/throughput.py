"""Timing the engines on a workload in turns, so that a change in the machine's speed hits them all alike."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from .jobs import FILES, WORKLOADS, Job, Setup
from .process import Run, emptied, timed


@dataclass
class Result:
    workload: str
    engine: str
    records: int
    runs: list[Run] = field(default_factory=list)
    is_right: bool = True

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def cpu_seconds(self) -> float:
        return median(run.cpu_seconds for run in self.runs)

    @property
    def peak_rss_mib(self) -> float:
        return max(run.peak_rss_mib for run in self.runs)


def run_once(setup: Setup, job: Job) -> tuple[Run, list[bytes]]:
    """Returns the figures, and the sorted output."""
    out = emptied(setup.work / "out" / f"{job.engine}-{job.workload}")
    run = timed(job.prepare(out), out)
    lines = [job.normalize(line) for part in out.rglob("part-*") for line in part.read_bytes().splitlines()]
    return run, sorted(lines) if job.workload in FILES else [b"%d" % sum(map(int, lines))]


def measure_workload(setup: Setup, jobs: list[Job], oracle: Job, runs: int) -> list[Result]:
    workload = oracle.workload
    records = setup.records(workload)
    expected = run_once(setup, oracle)[1] if workload in FILES else [b"%d" % records]
    (setup.work / f"expected-{workload}.tsv").write_bytes(b"".join(line + b"\n" for line in expected))
    results = [Result(workload, job.engine, records) for job in jobs]
    turns = list(zip(jobs, results, strict=True))
    for _ in range(runs):
        for job, result in turns:
            run, output = run_once(setup, job)
            result.runs.append(run)
            result.is_right &= output == expected
            verdict = "ok" if output == expected else "WRONG OUTPUT"
            print(f"{workload} on {job.engine}: {run.seconds:.2f} s, {verdict}", file=sys.stderr)
        # No engine always runs in the wake of the same other one.
        turns.reverse()
    return results


def measure(setup: Setup, jobs: list[Job], oracle: Callable[[str], Job], runs: int) -> list[Result]:
    results = []
    for workload in WORKLOADS:
        if chosen := [job for job in jobs if job.workload == workload]:
            results += measure_workload(setup, chosen, oracle(workload), runs)
    return results


def speedup(result: Result, results: list[Result], is_peer: Callable[[str], bool]) -> float | None:
    """How many times as fast it is as the best of some peers."""
    peers = [it.seconds for it in results if it.workload == result.workload and is_peer(it.engine) and it.is_right]
    return min(peers) / result.seconds if peers else None


def over_flink(result: Result, results: list[Result]) -> float | None:
    return speedup(result, results, lambda engine: engine.startswith("flink"))


def figures(results: list[Result]) -> dict[str, float]:
    """What targets can be set on, by name. A wrong answer gives no figure."""
    found = {}
    right = {(result.workload, result.engine): result for result in results if result.is_right}
    for (workload, engine), result in right.items():
        found[f"{workload} on {engine}: peak MiB"] = result.peak_rss_mib
        # Plain Flink is no stand-in for its combiner, which is about twice as fast.
        has_best_flink = (workload, "flink-combine" if workload == "wordcount" else "flink") in right
        if has_best_flink and (ratio := over_flink(result, results)):
            found[f"{workload} on {engine}: times the best Flink"] = ratio
        if engine == "streamd-checkpoints" and (plain := right.get((workload, "streamd"))):
            ratios = (a.cpu_seconds / b.cpu_seconds for a, b in zip(result.runs, plain.runs, strict=True))
            found[f"{workload}: % more CPU time with checkpoints"] = (median(ratios) - 1) * 100
    return found
