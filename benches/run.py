#!/usr/bin/env python3
"""Builds streamd and its peers, runs them back to back and checks every answer. See README.md."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from driver import cluster_probes, footprint, multilang, report, targets, throughput
from driver.jobs import FILES, WORKLOADS, Setup
from driver.peers import Peers
from driver.process import BenchError, call
from driver.streamd import Streamd

USUAL_PROBES = footprint.PROBES | {"multilang": multilang.pystorm} | cluster_probes.PROBES
PROBES = USUAL_PROBES | cluster_probes.OPTIONAL_PROBES


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def folder(text: str) -> Path:
    return Path(text).resolve()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=folder, help="receives inputs, downloads, builds, outputs and results.json")
    add("--inputs", type=folder, metavar="DIR", help="where the input files are or go (default: under WORK)")
    add("--binaries", type=folder, metavar="DIR", help="a built streamd, such as target/release (default: build it)")
    add("--engine", nargs="+", action="extend", choices=[*Peers.ENGINES, *Streamd.ENGINES], help="default: all")
    add("--workload", nargs="+", action="extend", choices=[*WORKLOADS, *PROBES], help="default: all but saturation")
    add("--runs", type=positive, default=3, metavar="N", help="runs of each engine on each workload (default: 3)")
    add("--scale", type=float, default=1.0, help="size of generated inputs, relay and keys (default: 1)")
    add("--seed", type=int, default=1, help="for generated inputs (default: 1)")
    add("--jvm-option", action="append", default=[], metavar="OPTION", help="such as --jvm-option=-Xmx4g")
    args = parser.parse_args()
    if not args.scale > 0:
        parser.error("--scale must be more than 0")
    return args


def generate_inputs(setup: Setup, peers: Peers, seed: int) -> None:
    """Writes the files under another name first, so that an interrupted run leaves no short input."""
    partial = setup.inputs / "partial"
    call([peers.binaries / "inputs", partial, "--seed", str(seed), "--scale", str(setup.scale)])
    for name in FILES.values():
        if (setup.inputs / name).exists():
            (partial / name).unlink()
        else:
            (partial / name).rename(setup.inputs / name)
    partial.rmdir()


def main() -> int:
    args = arguments()
    setup = Setup(args.work, args.inputs or args.work / f"inputs-{args.scale:g}-{args.seed}", args.scale)
    peers, streamd = Peers(setup, args.jvm_option), Streamd(setup, args.binaries)
    chosen = args.workload or [*WORKLOADS, *USUAL_PROBES]
    jobs = [
        job
        for job in (*peers.jobs(), *streamd.jobs())
        if job.workload in chosen and (not args.engine or job.engine in args.engine)
    ]
    has_streamd = not args.engine or any(engine in Streamd.ENGINES for engine in args.engine)
    probes = [probe for name, probe in PROBES.items() if name in chosen and has_streamd]
    if not jobs and not probes:
        raise BenchError("none of these engines runs any of these workloads")
    if any(job.workload in FILES and not setup.input_file(job.workload).exists() for job in jobs):
        generate_inputs(setup, peers, args.seed)

    results = throughput.measure(setup, jobs, peers.oracle, args.runs)
    figures = throughput.figures(results)
    for probe in probes:
        figures |= probe(streamd, args.runs)
    report.print_report(results, targets.judge(figures))
    document = {"results": [asdict(result) for result in results], "figures": figures}
    (setup.work / "results.json").write_text(json.dumps(document, indent=1) + "\n")
    return 0 if all(result.is_right for result in results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError) as error:
        sys.exit(f"run.py: {error}")
