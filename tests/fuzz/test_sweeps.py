"""A sweep's values, from a flag, a job file or Python, and the jobs that they make."""

import itertools
import math

import pytest

from hybridrun.config import sweep
from hybridrun.config.jobfile import read_job
from hybridrun.model.errors import BadInput
from hybridrun.model.spec import JobSpec, Submission
from hybridrun.model.sweep import MAX_JOBS, expanded
from tests.fuzz.mutation import texts
from tests.fuzz.running import fuzz, survive

VALUES = ["0.1,0.01", "1..20,-3..3,08..11", "[1,2],(a,b),{k: 1, l: 2}", "'a,b', \"1..3\" ,c"]
FILE = """\
run: train {a} '{b}' {c}
env: {A: "{a}"}
sweep:
  a: 1..4
  b: [x, "y z", [1, [2, "3"]], 7..9]
  c: 0.1,0.2
"""
SPLINTERS = "(", ")", "..", "999", "1..9999", ",,"


def check(request):
    count = math.prod(map(len, request.axes.values()))
    assert 0 < count <= MAX_JOBS
    template = Submission("key", request.spec, "a" * 64)
    for job in itertools.islice(expanded(template, request.axes), 3):
        assert max(map(len, (job.spec.run, *job.spec.env.values()))) < 2 * sweep.MAX_FILLED_IN


def read_flag(values):
    check(read_job(None, {"run": "train {a}", "sweep": {"a": values}}, JobSpec("")))


@pytest.fixture
def read_file(tmp_path):
    def read_file(text):
        (tmp_path / "job.yaml").write_text(text)
        check(read_job(tmp_path / "job.yaml", {}, JobSpec("")))

    return read_file


def test_a_flags_values_make_jobs_or_are_refused():
    fuzz(read_flag, texts(VALUES, SPLINTERS, longest=100_000), BadInput)


def test_a_files_values_make_jobs_or_are_refused(read_file):
    fuzz(read_file, texts([FILE], SPLINTERS, longest=100_000), BadInput)


def test_long_values_are_split_within_bounds():
    cases = [unit * 30_000 for unit in ("[", "[,", ",'", "(]", " ", "1..")]
    survive(read_flag, [*cases, "1..9999," * 10_000, "0.." + "9" * 5000], BadInput)


def test_a_small_file_that_stands_for_huge_jobs_is_refused(read_file):
    names = [f"a{number}" for number in range(2000)]
    run = "run: train " + "".join(f"{{{name}}}" for name in names)
    large, often = "sweep: {a: " + "x" * 50_000 + "}\n", "{a}" * 20_000
    cases = [
        run + "\nsweep:\n" + "".join(f"  {name}: 1..9999\n" for name in names),
        f"{large}run: train {often}",
        f"{large}run: train\nenv: {{A: '{often}'}}",
    ]
    assert not any(survive(read_file, cases, BadInput))


def test_values_from_python_that_have_no_end_are_refused():
    endless = []
    endless.append(endless)
    cases = [{"a": range(10**30)}, {"a": [endless]}, {"a": itertools.count()}]
    assert not any(survive(sweep.from_python, cases, BadInput))
