"""A cluster of real nodes on loopback."""

import json
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from .process import BenchError, shown

PATIENCE_SECONDS = 60


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting until {what}")
        time.sleep(0.005)


def free_address() -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Cluster:
    """Ready once it is entered. Its nodes' data and logs go into `folder`."""

    def __init__(self, streamd: Path, folder: Path, size: int) -> None:
        self.streamd, self.folder, self.size = streamd, folder, size
        self.env = os.environ | {"STREAMD_TOKEN": secrets.token_hex(32)}
        self.addresses: dict[str, str] = {}
        self.nodes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        try:
            while len(self.addresses) < self.size:
                if (address := free_address()) not in self.addresses.values():
                    self.addresses[f"node{len(self.addresses)}"] = address
            for name in self.addresses:
                self.start(name)
            wait_until("every node is ready", lambda: all("is ready" in self.log(name) for name in self.nodes))
            wait_until("every node votes", lambda: all(it["role"] != "learner" for it in self.json("nodes")))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.nodes):
            self.kill(name)

    def start(self, name: str) -> None:
        origin = ["join", self.addresses["node0"]] if self.nodes else ["start"]
        place = ["--name", name, "--listen", self.addresses[name], "--data-dir", str(self.folder / name)]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.nodes[name] = subprocess.Popen([self.streamd, *origin, *place], env=self.env, stdout=log, stderr=log)

    def kill(self, name: str) -> None:
        """Its workers die with it."""
        node = self.nodes.pop(name)
        node.kill()
        node.wait()

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def client(self, *args: str | Path, stdin: str = "") -> str:
        command = [self.streamd, *args, "--cluster", ",".join(self.addresses[name] for name in self.nodes)]
        done = subprocess.run(command, env=self.env, input=stdin, capture_output=True, text=True, check=False)
        if done.returncode:
            raise BenchError(f"`{shown(command)}` failed:\n{done.stderr}")
        return done.stdout

    def json(self, *args: str) -> Any:
        return json.loads(self.client(*args, "--json"))

    def leader(self) -> str:
        return next(str(node["name"]) for node in self.json("nodes") if node["role"] == "leader")

    def workers(self, topology: str) -> list[int]:
        return [worker["pid"] for worker in self.json("status", topology)["workers"]]

    def processes(self, topology: str) -> list[int]:
        return [*(node.pid for node in self.nodes.values()), *self.workers(topology)]
