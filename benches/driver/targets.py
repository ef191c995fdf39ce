"""What streamd must reach, at scale 1."""

from dataclasses import dataclass
from typing import Literal

from . import cluster_probes, footprint, multilang
from .jobs import FILES


@dataclass(frozen=True)
class Target:
    figure: str
    bound: Literal["at least", "under"]
    limit: float

    def is_met_by(self, value: float) -> bool:
        return value >= self.limit if self.bound == "at least" else value < self.limit


TARGETS = [
    Target("wordcount on streamd: times the best Flink", "at least", 3),
    Target("wordcount on streamd: peak MiB", "under", 200),
    Target("logstats on streamd-checkpoints: times the best Flink", "at least", 1.5),
    Target("logstats on streamd-checkpoints: peak MiB", "under", 300),
    Target("ads on streamd-checkpoints: times the best Flink", "at least", 2.5),
    Target("ads on streamd-checkpoints: peak MiB", "under", 300),
    *(Target(f"{workload}: % more CPU time with checkpoints", "under", 10) for workload in FILES),
    Target("relay on streamd-rust-acked: times the best Flink", "at least", 5),
    Target(footprint.TINY_MILLIS, "under", 50),
    Target(footprint.IDLE_PERCENT, "under", 1),
    Target(footprint.KEYS_PEAK, "under", 1536),
    Target(footprint.KEYS_RESTORE, "under", 5),
    *(Target(multilang.share(guarantee), "at least", 85) for guarantee in multilang.PURE),
    Target(cluster_probes.READY, "under", 2),
    Target(cluster_probes.FIRST_TUPLE, "under", 0.5),
    Target(cluster_probes.WORKER_KILLED, "under", 1),
    Target(cluster_probes.LEADER_KILLED, "under", 4),
    Target(cluster_probes.FALSE_ALARMS, "under", 1),
    Target("relay on streamd-cluster-acked: times the best Flink", "at least", 2),
    Target(cluster_probes.IDLE_MIB, "under", 80),
    Target(cluster_probes.IDLE_PERCENT, "under", 2),
]


def judge(figures: dict[str, float]) -> list[tuple[Target, float | None]]:
    """Each target, and its figure if that was measured."""
    return [(target, figures.get(target.figure)) for target in TARGETS]
