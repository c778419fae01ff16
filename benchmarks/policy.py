"""`make bench-policy TRACES=FOLDER`: the burst policy beside its rivals, on published traces.

After the folder, arguments choose among: bursts starburst deadlines.
"""

import gc
import math
import statistics
import sys
from collections.abc import Sequence
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

from benchmarks import deadlines
from hybridrun.model.inventory import Bursting
from hybridrun.model.units import GIB
from hybridrun.simulate import audit, policies
from hybridrun.simulate.engine import simulate
from hybridrun.simulate.model import Model
from hybridrun.simulate.traces import of_zone, read_jobs

TUNED_ON = (
    *("philly-6214e9", "philly-103959", "philly-6c71a0", "philly-b436b2"),
    *("itp-02", "itp-03", "itp-09"),
)
_PRICES, _ZONE = "prices/aws-v100-2023.csv", "us-east-1a"
_CHECKPOINT_SIZE = 5 * GIB
"""Each job that moves home pays the egress for this much."""
_SEARCHES = 4


class Gain(NamedTuple):
    dollars: float
    gpu_hours: float
    delay: float


class Point(NamedTuple):
    dollars: float
    gpu_hours: float
    completion: float

    def beside(self, base: "Point") -> Gain:
        """Return the shares of money and GPU-hours that are saved, and the share of time added."""
        saved = 1 - self.dollars / base.dollars, 1 - self.gpu_hours / base.gpu_hours
        return Gain(*saved, self.completion / base.completion - 1)


def run(path: Path, name: str, estimates: bool = True, patience: float | None = None) -> Point:
    gc.disable()
    jobs, prices = read_jobs(path), of_zone(path.parents[1] / _PRICES, "usd_per_hour", _ZONE)
    demand = sum(job.gpus * job.duration for job in jobs) / jobs[-1].submit
    machines = math.ceil(1.25 * demand / 8)
    model = Model(machines, 8, estimates=estimates, prices=prices, checkpoint_size=_CHECKPOINT_SIZE)
    outcome = simulate(jobs, model, policies.named(name, jobs, Bursting(), patience))
    assert list(audit.faults(jobs, model, outcome.schedule)) == []
    return Point(outcome.dollars, outcome.cloud_gpu_hours, outcome.mean_completion)


def starburst_at(path: Path, completion: float) -> Point:
    """At the least patience that we find to be no quicker than us, which favours it."""
    low, high = 0.0, 0.4
    while (slower := run(path, "starburst", patience=high)).completion < completion:
        low, high = high, 2 * high
    for _ in range(_SEARCHES):
        point = run(path, "starburst", patience=(middle := (low + high) / 2))
        low, high, slower = (
            (middle, high, slower) if point.completion < completion else (low, middle, point)
        )
    return slower


def bursts(paths: Sequence[Path], with_starburst: bool) -> None:
    with Pool(maxtasksperchild=1) as pool:
        base, blind, informed = (
            pool.starmap(run, [(path, *variant) for path in paths], 1)
            for variant in (("no-wait",), ("default", False), ("default", True))
        )
        columns = {"no estimates": blind, "exact estimates": informed}
        if with_starburst:
            targets = zip(paths, (point.completion for point in informed), strict=True)
            columns["starburst"] = pool.starmap(starburst_at, targets, 1)
    print("Dollars saved / cloud GPU-hours saved / mean completion time added, against no-wait")
    print(f"{'trace':<15}{'no-wait':>11}" + "".join(f"{name:>26}" for name in columns))
    gains = [list(map(Point.beside, points, base)) for points in columns.values()]
    for row, path in enumerate(paths):
        cells = "".join(_cell(column[row]) for column in gains)
        print(f"{path.stem:<15}{f'${base[row].dollars:,.0f}':>11}{cells}")
    for title, is_tuned in (("median, held out", False), ("median, tuned on", True)):
        if rows := [row for row, path in enumerate(paths) if (path.stem in TUNED_ON) == is_tuned]:
            medians = (_median([column[row] for row in rows]) for column in gains)
            print(f"{title:<26}" + "".join(map(_cell, medians)))


def _median(gains: list[Gain]) -> Gain:
    return Gain(*map(statistics.median, zip(*gains, strict=True)))


def _cell(gain: Gain) -> str:
    return f"{gain.dollars:>10.1%} / {gain.gpu_hours:>5.1%} / {gain.delay:>5.1%}"


def main() -> None:
    if len(sys.argv) < 2 or not Path(sys.argv[1], "jobs").is_dir():
        sys.exit("give TRACES=FOLDER, which has jobs/, spot/ and prices/; see docs/bursting.md")
    folder, parts = Path(sys.argv[1]), sys.argv[2:] or ["bursts", "starburst", "deadlines"]
    if "bursts" in parts:
        largest_first = sorted(folder.glob("jobs/*.csv"), key=lambda path: -path.stat().st_size)
        bursts(largest_first, "starburst" in parts)
    if "deadlines" in parts:
        deadlines.report(folder)


if __name__ == "__main__":
    main()
