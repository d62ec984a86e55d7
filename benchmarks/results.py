"""What a run measured, and the ratios that follow from it."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.contestants import CONTESTANTS, GRAPHKILN

_VERSION = 1


@dataclass
class Results:
    machine: str
    versions: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # why, by contestant
    kernels: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)  # by case, then by contestant
    scaling: list[dict[str, Any]] = field(default_factory=list)
    runs: int = 0

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"version": _VERSION, **asdict(self)}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        fields = json.loads(path.read_bytes())
        if fields.pop("version", None) != _VERSION:
            raise SystemExit(f"{path} does not hold results of version {_VERSION}")
        return cls(**fields)

    def cases(self, suite: str) -> list[str]:
        return sorted(case for case in self.kernels if case.startswith(f"{suite}/"))

    def figure(self, case: str, contestant: str, what: str) -> float | None:
        value: float | None = self.kernels[case].get(contestant, {}).get(what)
        return value

    def best(self, case: str, peers: Iterable[str], what: str = "seconds") -> tuple[float, str] | None:
        return min(((value, peer) for peer in peers if (value := self.figure(case, peer, what))), default=None)

    def ratio(self, case: str, peers: Iterable[str], what: str = "seconds") -> float | None:
        """How many times quicker Graphkiln is than the best of these peers."""
        own, best = self.figure(case, GRAPHKILN, what), self.best(case, peers, what)
        return best[0] / own if own and best else None

    def summary(self, suite: str, peers: Iterable[str], what: str = "seconds") -> str | None:
        ratios = {case: ratio for case in self.cases(suite) if (ratio := self.ratio(case, peers, what))}
        if not ratios:
            return None
        worst = min(ratios, key=ratios.__getitem__)
        mean, count = statistics.geometric_mean(ratios.values()), f"{len(ratios)} of {len(self.cases(suite))} kernels"
        return f"**{mean:.2f}x** (geometric mean of {count}; the worst is {worst.split('/')[1]}, {ratios[worst]:.2f}x)"


def peers_of(suite: str, rewritten: bool = True) -> list[str]:
    return [
        name
        for name, peer in CONTESTANTS.items()
        if name != GRAPHKILN and suite in peer.suites and (rewritten or not peer.rewritten)
    ]
