"""Prints a streamparse topology as Flux, in JSON. Arguments: the project's folder, a topology, an environment."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

SHELL_CLASS = "org.apache.storm.flux.wrappers.FluxShellBolt"


def choose(wanted: str, names: list[str], kind: str, flag: str) -> str:
    if wanted in names or (not wanted and len(names) == 1):
        return wanted or names[0]
    sys.exit(f"choose its {kind} with {flag}: {', '.join(names)}" if names else f"it has no {kind}")


def load_topology(folder: Path, name: str) -> Any:
    try:
        from streamparse import Topology
    except ImportError as error:
        sys.exit(f"{sys.executable} cannot load streamparse ({error}); install it, or name another with --python")
    sys.path[:0] = [str(Path("src").resolve()), str(folder.resolve())]
    module = importlib.import_module(name)
    found = [it for it in vars(module).values() if isinstance(it, type) and issubclass(it, Topology)]
    found = [it for it in found if it.__module__ == name] or [it for it in found if it is not Topology]
    return found[0] if found else sys.exit(f"{folder / name}.py has no subclass of Topology")


def describe(spec: Any, environment: str) -> dict[str, Any]:
    tasks = spec.par.get(environment) if isinstance(spec.par, dict) else spec.par
    shell, java = spec.component_object.shell, spec.component_object.java_object
    if not shell:
        return {"id": spec.name, "className": java.full_class_name if java else "a serialized object"}
    streams = [{"name": "setNamedStream", "args": [name, it.output_fields]} for name, it in spec.outputs.items()]
    config = [{"name": "addComponentConfig", "args": entry} for entry in json.loads(spec.config).items()]
    return {
        "id": spec.name,
        "className": SHELL_CLASS,
        "constructorArgs": [[word for word in (shell.execution_command, shell.script) if word]],
        "configMethods": streams + config,
        "parallelism": tasks,
    }


def subscription(spec: Any, source: Any, grouping: Any) -> dict[str, Any]:
    kind, value = next((kind, value) for kind, value in vars(grouping).items() if value is not None)
    described = {"streamId": source.streamId, "type": kind.upper()}
    if kind == "fields":
        described.update(type="FIELDS" if value else "GLOBAL", args=value)
    elif kind.startswith("custom"):
        described.update(type="CUSTOM", customClass={"className": getattr(value, "full_class_name", "serialized")})
    return {"from": source.componentId, "to": spec.name, "grouping": described}


def settings(project: dict[str, Any], environment: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """What `sparse submit` would take from config.json."""
    log = environment.get("log", {})
    config = {f"pystorm.log.{key}": value for key, value in log.items() if value and key != "path"}
    if log.get("path"):
        notes.append(f"the log path {log['path']}: components write to the worker's log")
    if environment.get("worker_count"):
        config["topology.workers"] = environment["worker_count"]
    if environment.get("acker_count") is not None:
        config["topology.acker.executors"] = environment["acker_count"]
    if environment.get("serializer", project.get("serializer", "json")) != "json":
        notes.append("the serializer: components use JSON, so they cannot emit bytes")
    if environment.get("nimbus") or environment.get("workers"):
        notes.append("the hosts in config.json: give `streamd submit` its cluster with --cluster")
    return {**config, **environment.get("options", {})}


def main() -> None:
    folder, name, environment = sys.argv[1:]
    os.chdir(folder)
    # Whatever the project prints must not mix with the result.
    result = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    project = json.loads(Path("config.json").read_text(encoding="utf-8-sig"))
    topologies, environments = Path(project.get("topology_specs", "topologies")), project.get("envs") or {"": {}}
    name = choose(name, sorted(path.stem for path in topologies.glob("[!_]*.py")), "topology", "--name")
    environment = choose(environment, list(environments), "environment", "--environment")
    topology = load_topology(topologies, name)
    requirements = Path(project.get("virtualenv_specs", "virtualenvs"), f"{name}.txt")
    needs = requirements if requirements.exists() else "streamparse"
    notes = [f"the virtualenv: install {needs} on each node, with streamparse_run on the node's PATH"]
    flux = {
        "name": name,
        "config": {**settings(project, environments[environment], notes), **topology.config},
        "spouts": [describe(it, environment) for it in topology.specs if it.name in topology.thrift_spouts],
        "bolts": [describe(it, environment) for it in topology.specs if it.name in topology.thrift_bolts],
        "streams": [subscription(spec, *entry) for spec in topology.specs for entry in spec.inputs.items()],
        "notes": notes,
    }
    with result:
        json.dump(flux, result)


main()
