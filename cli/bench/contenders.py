"""Sets up the processes that do one workload: matmill's and each peer's."""

from __future__ import annotations

import json
import shutil
import textwrap
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...engine.errors import PlanError, suggest
from ...engine.machine import usable_cores
from .inputs import Inputs
from .peer.files import flush
from .process import Conditions, Run, run_python
from .results import MATMILL
from .workload import PEERS, Workload, as_yaml

REQUIREMENTS = {"dask": "'dask[array]'"}
MATMILL_MAIN = "from matmill.cli.main import main; main()"
PEER_MAIN = "import sys; sys.path.append(sys.argv[1]); import peer.main as m; m.main(sys.argv[2])"


def choose_peers(text: str | None) -> tuple[list[str], dict[str, str]]:
    """The wanted peers that are installed, and how to install each of the others."""
    names = PEERS if text is None else text.lower().replace(",", " ").split()
    wanted = [name for name in dict.fromkeys(names) if name != "none"]
    for name in wanted:
        if name not in PEERS:
            raise PlanError(f"there is no peer `{name}`", hint=suggest(name, PEERS))
    missing = {
        name: f"pip install {REQUIREMENTS.get(name, name)}"
        for name in wanted
        if find_spec(name) is None
    }
    return [name for name in wanted if name not in missing], missing


@dataclass(frozen=True)
class Contender:
    name: str
    folder: Path

    @property
    def output(self) -> Path:
        return self.folder / "out" / "out.h5"

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    @property
    def task(self) -> Path:
        return self.folder / ("plan.yaml" if self.name == MATMILL else "task.json")

    def clear(self) -> None:
        """Remove the outputs, and wait for the disk, so that no timed run pays for it."""
        shutil.rmtree(self.output.parent, ignore_errors=True)
        self.output.parent.mkdir(parents=True)
        flush(self.folder)

    def run(self, conditions: Conditions) -> Run:
        self.clear()
        if self.name == MATMILL:
            arguments = [MATMILL_MAIN, "exec", "--quiet", str(self.task)]
        else:
            arguments = [PEER_MAIN, str(Path(__file__).parent), str(self.task)]
        return run_python(["-c", *arguments], conditions, MATMILL_CACHE_DIR=str(self.cache))


def _moved(entry: Any, key: str, path: Path, member: str) -> Any:
    text = f"{path.absolute()}:{member}".replace("{", "{{").replace("}", "}}")
    return entry | {key: text} if isinstance(entry, dict) else text


def prepare_matmill(workload: Workload, scratch: Path) -> Contender:
    """It runs a copy of the plan whose outputs go to the scratch folder."""
    contender, plan, document = (
        Contender(MATMILL, scratch / MATMILL),
        workload.plan,
        workload.document,
    )
    inputs = {
        name: _moved(document["inputs"][name], "from", *item.location)
        for name, item in plan.inputs.items()
    }
    outputs = {
        name: _moved(document["outputs"][name], "to", contender.output, f"/{name}")
        for name in plan.outputs
    }
    changes = {"inputs": inputs, "outputs": outputs, "program": plan.text.code}
    contender.folder.mkdir()
    contender.task.write_text(as_yaml(document | changes), encoding="utf-8")
    return contender


def prepare_peer(
    name: str, workload: Workload, inputs: Inputs, scratch: Path, memory_bytes: int
) -> Contender:
    contender, plan = Contender(name, scratch / name), workload.plan
    storages = {output: item.storage for output, item in plan.outputs.items()}
    task = {
        "peer": name,
        "code": workload.peers[name],
        "program": textwrap.dedent(plan.text.code),
        "params": plan.params,
        "inputs": {
            variable: [list(map(str, part.location)) for part in parts]
            for variable, parts in inputs.items()
        },
        "plugins": any(part.needs_plugin for parts in inputs.values() for part in parts),
        "outputs": storages,
        "target": str(contender.output),
        "cache": str(contender.cache),
        "cores": usable_cores(),
        "memory_bytes": memory_bytes,
    }
    contender.folder.mkdir()
    contender.task.write_text(json.dumps(task))
    return contender
