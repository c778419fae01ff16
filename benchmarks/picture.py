"""`make picture`: the README's picture, drawn by `top` itself over a sandbox at work."""

import asyncio
import re
import sys
from pathlib import Path

from benchmarks.harness import installation
from tests.support.planting import Account
from tests.support.scripts import DIGITS
from tests.support.site import Site
from tests.support.waiting import until
from tests.support.watching import watch

SIZE = 118, 22


def stage(site: Site) -> None:
    """A full lab, a job that has burst, two that wait, and two things that were forgotten."""
    site.cli("sandbox", "up", "--machines", 3, "--gpus", 4)
    machines = site.inventory()["machines"]
    machines[2]["gpus"] = [1, 2, 3]
    site.edit_inventory(machines=machines, burst={"max_wait": "10m"}, cleanup={"idle_after": "0s"})
    account = Account(site)
    account.instance(size="g5.12xlarge", cpu=0.2)
    account.volume()
    site.cli("cleanup")

    def train(name: str, gpus: int, *flags: str) -> int:
        run = "python train_ddp.py --steps 100000 --pause 0.2 --save-every 20"
        return site.submit(run, "ddp.yaml", "--name", name, "--gpus", gpus, *flags, cwd=DIGITS)

    started = [train("resnet", 4), train("vit", 2), train("unet", 3)]
    started.append(train("bert", 4, "--burst", "now"))
    train("llama-lora", 4)
    train("private-scans", 4, "--burst", "never")
    until(lambda: all(site.job(job)["checkpoints"] for job in started), timeout=400)


async def draw(site: Site) -> str:
    async with watch(site, SIZE) as top:
        return top.app.export_screenshot()


def main() -> None:
    with installation() as site:
        stage(site)
        picture = asyncio.run(draw(site))
    # A README's picture can load no font, so it should not ask for one.
    picture = re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL)
    Path(sys.argv[1]).write_text(picture.replace("<svg ", '<svg xml:space="preserve" ', 1))


if __name__ == "__main__":
    main()
