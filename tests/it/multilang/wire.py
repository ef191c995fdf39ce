"""The bare protocol for the tests' children, with storm.py's habit of waiting for task ids."""

import json
import os
import sys
from pathlib import Path

queued = []


def read():
    text = ""
    while (line := sys.stdin.readline()) != "end\n":
        if not line:
            sys.exit(0)
        text += line
    return json.loads(text)


def send(command=None, **message):
    sys.stdout.write(json.dumps({"command": command, **message} if command else message) + "\nend\n")
    sys.stdout.flush()


def emit(values, **options):
    send("emit", tuple=values, **options)
    if "task" in options or options.get("need_task_ids") is False:
        return None
    while not isinstance(reply := read(), list):
        queued.append(reply)
    return reply


def messages():
    while True:
        message = queued.pop(0) if queued else read()
        assert isinstance(message, dict), "task ids that nobody asked for"
        yield message


def tuples():
    """Yields each tuple's id and first value, ticks included."""
    for message in messages():
        if message["task"] == -1 and message["stream"] == "__heartbeat":
            assert message["comp"] is None
            send("sync")
        else:
            yield message["id"], message["tuple"][0]


def note(file, value):
    with open(file, "a") as notes:
        notes.write(json.dumps(value) + "\n")


def first_time(event):
    """True once, however often the child is restarted."""
    try:
        Path(event).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


setup = read()
task = setup["context"]["taskid"]
Path(setup["pidDir"], str(os.getpid())).touch()
send(pid=os.getpid())
