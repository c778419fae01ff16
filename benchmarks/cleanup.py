"""`make bench-cleanup`: a scan of 2,000 resources in 17 regions, beside its slowest region's."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hybridrun.cleanup.judge import Judge
from hybridrun.cleanup.scan import scan, scan_region
from hybridrun.cloud.aws.inspector import AwsInspector
from hybridrun.model.inventory import Cleanup
from hybridrun.sync.files import holder
from tests.support.planting import Account
from tests.support.site import Site

RUNS = 3


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def cpu_seconds(pid: int | None) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="bench",
        AWS_SECRET_ACCESS_KEY="bench",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
    )
    os.environ.pop("AWS_PROFILE", None)
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:
        site.cli("sandbox", "up", "--machines", 0)
        account = Account(site)
        regions = account.regions()
        planted = {name for region in regions for name in account.fill(region)}
        judge = Judge(Cleanup(0, departed=("grace",)), account.installation, 0, time.time())

        def whole() -> None:
            found = scan(AwsInspector(site.resources()), judge, dict)
            assert {each.resource.id for each in found.findings} == planted

        def one(region: str) -> None:
            scan_region(AwsInspector(site.resources()), judge, dict, region)

        site.conditions(latency=0.1)
        whole()  # The stand-in is slow the first time that it is asked for anything.
        sandbox = holder(site.home.data / "sandbox/sandbox.lock")
        ours, theirs = time.process_time(), cpu_seconds(sandbox)
        together = statistics.median(timed(whole) for _ in range(RUNS))
        ours, theirs = time.process_time() - ours, cpu_seconds(sandbox) - theirs
        # The regions are filled alike. A sample can only make the slowest seem quicker.
        alone = max(timed(partial(one, region)) for region in regions[:RUNS])
        print(f"all {together:.1f} s, the slowest region {alone:.1f} s: {together / alone:.2f}x")
        print(f"CPU for each scan: ours {ours / RUNS:.1f} s, the stand-in's {theirs / RUNS:.1f} s")


if __name__ == "__main__":
    main()
