"""Many short comparisons in one process."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from statistics import median
from typing import Any

import numpy as np

from benchmarks.methods import Findings

RIGHT = 1e-4  # a peer with a larger relative error in an eigenvalue does not count
PATIENCE = 2  # seconds, within which a call is repeated
MOST_REPEATS = 25

Call = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    """Where there is a `truth`, dpca and the peers return eigenvalues."""

    label: str
    dpca: Call
    peers: dict[str, Call] = field(default_factory=dict)
    floors: dict[str, Call] = field(default_factory=dict)  # at most one
    truth: Callable[[], np.ndarray] | None = None
    setup: Call = lambda: None  # fills the caches that the calls share


def run(path: Path, cases: list[str], labels: str) -> Findings:
    """Time the cases whose labels match. Each of the functions named in `cases` takes the data's folder."""
    every = (case for name in cases for case in resolve_name(name)(path.parent))
    return {"cases": [compare(case) for case in every if re.search(labels, case.label)]}


def compare(case: Case) -> Findings:
    case.setup()
    truth = case.truth() if case.truth else None
    floors = [{"floor": name, "floor_seconds": _timed(call)[0]} for name, call in case.floors.items()]
    findings = {"label": case.label, **_judged(case.dpca, truth), **(floors[0] if floors else {})}
    peers = {name: _judged(call, truth) for name, call in case.peers.items()}
    if right := [name for name, peer in peers.items() if peer.get("error", 0) <= RIGHT]:
        best = min(right, key=lambda name: peers[name]["seconds"])
        findings |= {"peer": best} | {f"peer_{name}": value for name, value in peers[best].items()}
    for rival in ("peer", "floor"):
        if rival in findings:
            findings[f"{rival}_ratio"] = findings["seconds"] / findings[f"{rival}_seconds"]
    return findings | {"peers": peers}


def _judged(call: Call, truth: np.ndarray | None) -> Findings:
    seconds, found = _timed(call)
    if truth is None:
        return {"seconds": seconds}
    return {"seconds": seconds, "error": float(np.abs(found / truth[: len(found)] - 1).max())}


def _timed(call: Call) -> tuple[float, Any]:
    """The median, without the first run if there is time for others: it pays for imports and fresh memory."""
    times: list[float] = []
    while sum(times) < PATIENCE and len(times) < MOST_REPEATS:
        start = time.perf_counter()
        found = call()
        times.append(time.perf_counter() - start)
    return median(times[1:] or times), found
