"""One run of `relay` across two workers, as a job that run.py can time: cluster_relay.py STREAMD TUPLES OUT."""

import sys
import time
from pathlib import Path

from driver.cluster import Cluster
from driver.jobs import BENCHES
from driver.process import BenchError


def main(streamd: Path, tuples: str, out: Path) -> None:
    with Cluster(streamd, out, 1) as cluster:
        started = time.perf_counter()
        cluster.client("submit", "--wait", BENCHES / "topologies/relay.toml", f"--set=TUPLES={tuples}")
        seconds = time.perf_counter() - started
        spout, *_, count = cluster.json("status", "relay")["components"]
    if spout["acked"] != int(tuples) or spout["failed"]:
        raise BenchError(f"not every tuple was acked at once: {spout}")
    (out / "part-0").write_text(f"{count['acked']}\n")
    print(f"RESULT net_seconds={seconds}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
