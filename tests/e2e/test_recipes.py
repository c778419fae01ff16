"""The job files and scripts of docs/recipes.md, with the real frameworks, through a rehearsal."""

import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.support.needs import need_horovod

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
PARTS = Path(__file__).with_name("frameworks") / "recipe_parts.py"
SAMPLES, EPOCHS = 4000, 3
VERDICT = r"job 1: fit for spot\n  It resumed from .*\n  It saved after it was told to stop: "
ON_CPUS = {
    "ACCELERATE_USE_CPU": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
}


def blocks_of(heading):
    """Return the code blocks of one recipe, by their language."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"^```(\w+)\n(.*?)^```", section, re.M | re.S))


def write_project(site, heading):
    blocks = blocks_of(heading)
    job = yaml.safe_load(blocks["yaml"]) | {"env": ON_CPUS}
    # The sandbox has no Docker, and its Python already has the packages.
    del job["image"]
    job.pop("requirements", None)
    site.write("job.yaml", yaml.safe_dump(job))
    shutil.copy(PARTS, site.folder)
    model = "lightning_model" if heading == "Lightning" else "plain_model"
    parts = f"from recipe_parts import dataset, {model}\nmodel = {model}()\n"
    site.write("train.py", parts + blocks["python"])


def on_two_nodes(heading):
    """Return the recipe's command for several nodes, cut down to two ranks."""
    words = shlex.split(blocks_of(heading)["sh"])[1:]
    return [*words, *(("--workers", 2) if "--workers" in words else ("--gpus", 1))]


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize(
    "heading", ["The Hugging Face Trainer", "Lightning", "Accelerate", "Horovod"]
)
def test_a_recipe_saves_when_it_is_stopped_and_resumes_there(site, heading, nodes):
    if heading == "Horovod":
        need_horovod()
    site.cli("sandbox", "up", "--machines", nodes, "--gpus", 2 // nodes)
    write_project(site, heading)
    command = ["run", "job.yaml"] if nodes == 1 else on_two_nodes(heading)

    said = site.cli(*command, "--rehearse").stderr

    assert re.search(VERDICT, PAGE)
    assert re.search(VERDICT, said), said
    attempts = site.job(1)["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["moved", "succeeded"]
    assert [len(attempt["machines"]) for attempt in attempts] == [nodes, nodes]
    logs = site.get(1).glob("samples-*.txt")
    seen = Counter(number for log in logs for number in log.read_text().split())
    assert seen.total() == EPOCHS * SAMPLES, "steps were lost or done twice"
    if heading != "Lightning":  # Its loader starts the epoch again, as the page warns.
        assert set(seen.values()) == {EPOCHS}
