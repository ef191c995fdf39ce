"""A small client of Storm's multilang protocol. pystorm, from PyPI, is a fuller one and works as well."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Tuple:
    """An input of a bolt. `tup["name"]` is the value of a field."""

    id: str
    component: str
    stream: str
    fields: list[str]
    values: list[Any]

    def __getitem__(self, field: str) -> Any:
        return self.values[self.fields.index(field)]


class Component:
    """After the handshake, `conf` holds the topology's `[config]`, and `context` this task's place in it."""

    def __init__(self) -> None:
        # Standard output carries the protocol, so `print` goes to standard error, and from there to the log.
        self._pipe, sys.stdout = sys.stdout, sys.stderr
        self._messages = self._read()
        setup = next(self._messages)
        self.conf: dict[str, Any] = setup["conf"]
        self.context: dict[str, Any] = setup["context"]
        Path(setup["pidDir"], str(os.getpid())).touch()
        self._send(pid=os.getpid())

    def initialize(self) -> None:
        """Runs once, before anything else."""

    def log(self, text: str) -> None:
        self._send(command="log", msg=text)

    def _read(self) -> Iterator[Any]:
        lines: list[str] = []
        for line in sys.stdin:
            if line == "end\n":
                yield json.loads("".join(lines))
                lines.clear()
            else:
                lines.append(line)

    def _send(self, **message: Any) -> None:
        self._pipe.write(json.dumps(message) + "\nend\n")
        self._pipe.flush()


class Bolt(Component):
    """A tuple is acked when `process` returns. If it raises, the tuple fails and is retried."""

    def process(self, tup: Tuple) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        """Runs once every `tick` period, if the topology file gives one."""

    def emit(self, values: Sequence[Any], stream: str = "default") -> None:
        """Emits a tuple that is anchored to the one being processed."""
        self._send(command="emit", tuple=values, stream=stream, anchors=self._anchors, need_task_ids=False)

    def run(self) -> None:
        self._anchors: list[str] = []
        self.initialize()
        for message in self._messages:
            if message["stream"] == "__heartbeat":
                self._send(command="sync")
                continue
            self._anchors = [message["id"]]
            try:
                self._dispatch(message)
                self._send(command="ack", id=message["id"])
            except Exception:
                self._send(command="error", msg=traceback.format_exc())
                self._send(command="fail", id=message["id"])

    def _dispatch(self, message: dict[str, Any]) -> None:
        component, stream = message["comp"], message["stream"]
        if stream == "__tick":
            self.tick()
        else:
            fields = self.context["source->stream->fields"][component][stream]
            self.process(Tuple(message["id"], component, stream, fields, message["tuple"]))


class Spout(Component):
    """An emit with a `message_id` gets one `ack` or one `fail`."""

    def next_tuple(self) -> None:
        """Emits what there is, and returns at once if there is nothing."""
        raise NotImplementedError

    def ack(self, message_id: Any) -> None:
        """The tuple has been fully processed."""

    def fail(self, message_id: Any) -> None:
        """The tuple failed or timed out. To replay it, emit it again."""

    def emit(self, values: Sequence[Any], message_id: Any = None, stream: str = "default") -> None:
        self._send(command="emit", tuple=values, stream=stream, id=message_id, need_task_ids=False)

    def run(self) -> None:
        self.initialize()
        for message in self._messages:
            if message["command"] == "next":
                self.next_tuple()
            elif message["command"] == "ack":
                self.ack(message["id"])
            elif message["command"] == "fail":
                self.fail(message["id"])
            self._send(command="sync")
