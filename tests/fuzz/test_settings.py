"""Job files, inventories, traces and the small parsers: each reads its input, or says why not."""

import fnmatch
import random
from dataclasses import replace

import pytest

from hybridrun.agent.host import nvidia
from hybridrun.config.editing import without_machine
from hybridrun.config.inventory import read_inventory
from hybridrun.config.jobfile import read_job
from hybridrun.model import units
from hybridrun.model.errors import BadInput, Error
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.hours import Hours
from hybridrun.model.spec import JobSpec, Submission
from hybridrun.simulate import traces
from hybridrun.sync.manifest import parse_manifest
from hybridrun.sync.patterns import matcher
from hybridrun.wire import codec
from tests.fuzz.mutation import ROUNDS, SEED, texts
from tests.fuzz.running import bounded, fuzz, survive

JOB = """\
name: resnet
image: nvcr.io/nvidia/pytorch:25.02-py3
gpus: A100
schedule: 0:2,500:8
run: torchrun --max-restarts 3 train.py --lr "$LR"
env: {LR: 0.1}
data: {text: s3://corpora/pile}
deadline: 2d
max_cost: $50
"""
INVENTORY = """\
machines: [ws1, {host: lab@ws2, hours: "mon-fri 20:00-08:00", gpus: [0, 1]}]
budget: {monthly: 500, until: 2027-06-30, users: {ada: 250}}
burst: {patience: 9%, max_wait: 4d}
datasets: {imagenet: {path: /nas/imagenet, machines: [ws1], cloud: true}}
notify: ["json://127.0.0.1/hook"]
"""
MANIFEST = (
    f'{{"format": 1, "objects": ["{"a" * 64}"], "entries": [["d", "folder", 493, 0, 1, "", [], ""],'
    ' ["d/f", "file", 420, 3, 1, "", [[0, 0, 3]], ""]]}'
)
LISTS = [
    "machines: [a, lab@ws1, b]  # ours\n",
    "machines: [\n  a,  # A\n  {host: ws1, gpus: [0]}\n]\n",
    "machines:\n- a\n# Upstairs\n- host: ws1  # old\n  gpus:\n  - 0\n",
    "machines:\n  - ws1\nburst: {}\n",
    "machines: ws1\n",
]
FIELDS = ("index", "uuid", "name", "driver_version", "memory.total", "memory.used")


def as_text(parse):
    return lambda path: parse(path.read_text())


def reads_every_line(text):
    return not nvidia.parse_gpus(text, FIELDS, 64).problem


def matches(pattern):
    return bool(matcher([pattern]).fullmatch("runs/a/ckpt-10/x.pt"))


def reads_our_own(parse, error):
    """No person writes these formats, so their errors may quote what `json` says is wrong."""

    def read(path):
        try:
            return parse(path.read_bytes())
        except error:
            return False

    return read


@pytest.mark.parametrize(
    ("parse", "good", "refusal"),
    [
        (as_text(units.parse_duration), "1h30m", ValueError),
        (as_text(units.parse_duration), "2-12:00:00", ValueError),
        (as_text(units.parse_size), "24.5GiB", ValueError),
        (as_text(units.parse_money), "$12.50", ValueError),
        (as_text(units.parse_share), "15%", ValueError),
        (as_text(GpuRequest.parse), "A100:4", ValueError),
        (as_text(Hours.parse), "mon-fri 20:00-08:00, sat-sun", ValueError),
        (as_text(matches), "**/c*t-*/?.pt", ()),
        (as_text(reads_every_line), "0, GPU-1, T4, 5.1, 15, 0", ()),
        (
            reads_our_own(lambda data: codec.decode(data, Submission), ValueError),
            codec.encode(Submission("key", JobSpec("true"), "a" * 64)).decode(),
            (),
        ),
        (lambda path: read_job(path, {}, JobSpec("")), JOB, Error),
        (read_inventory, INVENTORY, Error),
        (reads_our_own(parse_manifest, Error), MANIFEST, ()),
        (traces.read_jobs, "job_id,submit_s,duration_s,gpus\n1,0,60.5,8\n2,5,7,1\n", Error),
        (
            lambda path: traces.read_steps(path, "available"),
            "zone,start_s,end_s,available\na,0,60,1\na,60,90,0\n",
            Error,
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_damaged_input_is_read_or_refused_and_nothing_else(parse, good, refusal, tmp_path):
    def read(text):
        path.write_text(text)
        return parse(path)

    path = tmp_path / "input"
    assert read(good)
    fuzz(read, texts([good], longest=100_000), refusal)


def test_any_amount_of_space_may_stand_between_days_and_hours():
    with bounded():
        hours = Hours.parse("mon" + " " * 500_000 + "9:00 -\t17:00")
    assert hours.spans == ((9 * 60, 8 * 60),)


def test_a_pattern_with_many_stars_is_matched_within_bounds():
    def match(case):
        return bool(matcher([case[0]]).fullmatch(case[1]))

    names = [("*a" * 30 + "*b", "a" * 200 + end) for end in "ba"]
    folders = [("**/" * 30 + "b", "a/" * 50 + end) for end in "ba"]
    assert survive(match, names + folders) == [True, False] * 2


def test_a_pattern_for_a_name_matches_what_it_would_in_a_shell():
    dice = random.Random(SEED)

    def match(_):
        pattern = "".join(dice.choices("ab*?", k=dice.randint(3, 7)))
        name = "".join(dice.choices("ab", k=dice.randint(1, 8)))
        is_match = bool(matcher([pattern]).fullmatch(name))
        assert is_match == fnmatch.fnmatchcase(name, pattern), (pattern, name)
        return is_match

    fuzz(match, range(ROUNDS))


def test_removing_a_machine_changes_nothing_else_or_is_refused(tmp_path):
    def remove(text):
        path.write_text(text)
        cut = without_machine(path, "ws1")
        before = read_inventory(path)
        path.write_bytes(cut)
        others = tuple(machine for machine in before.machines if machine.name != "ws1")
        assert read_inventory(path) == replace(before, machines=others)

    path = tmp_path / "inventory.yaml"
    splinters = "- ", "? ", ": ", "&a ", "*a", "!!str ", "|\n", ">\n", "---\n", "\x85", "\u2028"
    fuzz(remove, texts(LISTS, splinters, longest=20_000), BadInput)


def test_yaml_that_is_deep_or_stands_for_a_huge_document_is_refused(tmp_path):
    def read(text):
        path.write_text(text)
        return read_job(path, {}, JobSpec(""))

    path = tmp_path / "job.yaml"
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    cases = ["run: " + "[" * 100_000, "- " * 100_000, "a0: &a0 [x]\n" + doubling]
    assert not any(survive(read, cases, BadInput))
