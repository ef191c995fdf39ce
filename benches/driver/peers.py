"""Building and starting the engines that streamd is measured against."""

import os
import shutil
import socket
import sys
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import ClassVar

from .jobs import BENCHES, FILES, WORKLOADS, Job, Setup, read_through
from .process import Command, call, emptied

FLINK_PACKAGE = "apache-flink-libraries==2.3.0"
JVM_OPTIONS = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]


def free_addresses() -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]


class Peers:
    ENGINES: ClassVar = {
        "limit": WORKLOADS,
        "timely": WORKLOADS,
        "timely-tcp": ["relay"],
        "flink": WORKLOADS,
        "flink-sql": ["wordcount", "ads"],
        "flink-combine": ["wordcount"],
    }

    def __init__(self, setup: Setup, jvm_options: list[str]) -> None:
        self.setup, self.work, self.jvm_options = setup, setup.work, jvm_options

    def jobs(self) -> list[Job]:
        return [self.job(engine, workload) for engine, workloads in self.ENGINES.items() for workload in workloads]

    def job(self, engine: str, workload: str) -> Job:
        return Job(engine, workload, partial(self.flink if engine.startswith("flink") else self.rust, engine, workload))

    def oracle(self, workload: str) -> Job:
        return self.job("limit", workload)

    @cached_property
    def binaries(self) -> Path:
        """Builds a copy of the Rust programs, so that one work folder serves any checkout without a rebuild."""
        project = self.work / "reference"
        for source in (BENCHES / "reference").rglob("*.*"):
            copy = self.work / source.relative_to(BENCHES)
            if not copy.exists() or copy.read_bytes() != source.read_bytes():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
        target = project / "target"
        build = ["cargo", "build", "--quiet", "--release", "--locked"]
        call(build, project, RUSTFLAGS="-C target-cpu=native", CARGO_TARGET_DIR=str(target))
        return target / "release"

    @cached_property
    def classpath(self) -> str:
        """Fetches Flink's jars once and compiles the jobs against them."""
        lib, classes = self.work / "flink/lib", self.work / "flink/classes"
        if not lib.exists():
            download = emptied(self.work / "flink/download")
            call([sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", download, FLINK_PACKAGE])
            archive = next(download.iterdir())
            shutil.unpack_archive(archive, download, "zip" if archive.suffix == ".whl" else None)
            next(download.rglob("lib/flink-dist-*.jar")).parent.rename(lib)
            shutil.rmtree(download)
        sources, main = sorted((BENCHES / "flink").glob("*.java")), classes / "Peer.class"
        if not main.exists() or main.stat().st_mtime < max(source.stat().st_mtime for source in sources):
            call(["javac", "-proc:none", "-cp", lib / "*", "-d", emptied(classes), *sources])
        return f"{classes}:{lib / '*'}"

    def shards(self, file: Path) -> Path:
        """Deals a file's lines into two, 1 MiB at a time: Flink gives each local file one reader."""
        stat = file.stat()
        root = self.work / "shards" / file.name
        directory = root / f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}"
        if not directory.exists():
            dealt = emptied(emptied(root) / "partial")
            with file.open("rb") as source, (dealt / "0").open("wb") as a, (dealt / "1").open("wb") as b:
                for shard, block in zip(cycle((a, b)), iter(lambda: source.read(1 << 20), b"")):
                    shard.write(block + source.readline())
            dealt.rename(directory)
            os.sync()
        for part in directory.iterdir():
            read_through(part)
        return directory

    def flink(self, engine: str, workload: str, out: Path) -> list[Command]:
        options = [*JVM_OPTIONS, f"-Djava.io.tmpdir={emptied(self.work / 'flink/tmp')}", *self.jvm_options]
        java = ["java", *options, "-cp", self.classpath, "Peer", engine, workload]
        source = self.shards(self.setup.input_file(workload)) if workload in FILES else self.setup.tuples
        return [[*java, str(source), out]]

    def rust(self, engine: str, workload: str, out: Path) -> list[Command]:
        program = self.binaries / ("limit" if engine == "limit" else "timely-peer")
        command: Command = [program, workload, self.setup.source(workload), out]
        if engine == "timely-tcp":
            addresses = free_addresses()
            return [[*command, str(process), *addresses] for process in range(2)]
        return [command]
