"""Starting processes, and measuring them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


class BenchError(Exception):
    """Something that stops the benchmark."""


@dataclass(frozen=True)
class Run:
    seconds: float
    """The job's own net time if it reports one, else that of the whole process."""
    wall_seconds: float
    cpu_seconds: float
    peak_rss_mib: float
    reported: dict[str, float]
    """What the job printed after `RESULT`."""


def shown(command: Command) -> str:
    return shlex.join(map(str, command))


def emptied(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def call(command: Command, cwd: Path | None = None, **env: str) -> str:
    """Runs a step that is not measured, and returns its standard output."""
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise BenchError(f"`{shown(command)}` failed")
    return done.stdout


def timed(commands: Sequence[Command], cwd: Path) -> Run:
    """Runs the processes of one job side by side."""
    listed = json.dumps([list(map(str, command)) for command in commands])
    launch = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")), listed]
    done = subprocess.run(launch, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchError(f"`{shown(commands[0])}` failed:\n{done.stderr}")
    *lines, usage = done.stdout.splitlines()
    wall, cpu, rss = json.loads(usage)
    reports = [
        {key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", line)}
        for line in lines
        if line.startswith("RESULT")
    ]
    return Run(
        seconds=max((report.get("net_seconds", wall) for report in reports), default=wall),
        wall_seconds=wall,
        cpu_seconds=cpu,
        peak_rss_mib=(sum(report.get("peak_rss_kib", 0) for report in reports) or rss) / 1024,
        reported=reports[0] if reports else {},
    )
