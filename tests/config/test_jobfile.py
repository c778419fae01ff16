import re

import pytest

from hybridrun.config.jobfile import read_job
from hybridrun.model.errors import BadInput
from hybridrun.model.shell import with_resume_args
from hybridrun.model.spec import JobSpec, Launcher, Restore
from tests.support.site import EXAMPLES


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, **flags):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_job(path.relative_to(tmp_path), flags, JobSpec("", name="folder")).spec

    return read


def test_values_keep_their_text(read):
    spec = read("run: true\nname: no\nenv: {A: 010, B: 12:00:00, C: 1e-3, D: null, E: }\n")
    assert (spec.run, spec.name) == ("true", "no")
    assert spec.env == {"A": "010", "B": "12:00:00", "C": "1e-3", "D": "null", "E": ""}


def test_flags_override_the_file_and_add_to_its_variables(read):
    spec = read("run: a\nenv: {A: 1, B: 2}\nnodes: 2", run="b", env={"B": "3"}, launcher="Horovod")
    assert (spec.run, spec.nodes, spec.launcher) == ("b", 2, Launcher.HOROVOD)
    assert spec.env == {"A": "1", "B": "3"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_what_a_clean_one_does(read, encoding):
    text = "name: é\nrun: |\n  a\n  b\nimage:\n"
    assert read(text.replace("\n", "\r\n").encode(encoding)) == read(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("run: a\ngpu: 1", "job.yaml:2: unknown key 'gpu'; did you mean 'gpus'?"),
        ("run: a\nrun: b", "job.yaml:2: 'run' is set twice"),
        ("run: a\n\tnodes: 2", "job.yaml:2: not valid YAML"),
        ("run: [python, a.py]", "job.yaml:1: write the commands as lines"),
        ("- run: a", "job.yaml:1: expected lines of 'key: value'"),
        ("run: a\nlauncher: mpi", "job.yaml:2: 'mpi' is not one of none, horovod, torchrun"),
        ("run: a\nenv: {A B: 1}", "job.yaml:2: 'A B' cannot name a variable"),
        ("run: a\ncheckpoints: [../x]", "job.yaml:2: '../x' is not inside the job's folder"),
        ("run: a\ndata: {d: ./nowhere}", "job.yaml:2: './nowhere' is not a folder on this machine"),
        ("run: a\ndata: {d: ., d/e: .}", "data folder 'd/e' lies inside 'd'"),
        ('run: "a\\0"', "job.yaml:1: text cannot hold a NUL"),
        ("", "there is nothing to run; add a line like 'run: python train.py' to job.yaml"),
        (b"\x80\x02torch", "job.yaml:1: this is not YAML text"),
        pytest.param("[" * 5000, "job.yaml:1: this is nested too deeply", id="deep"),
        pytest.param("#" * (2 << 20), "job.yaml is over the limit of 1 MiB", id="huge"),
    ],
)
def test_a_bad_file_gets_its_line_and_the_mend(read, content, message):
    with pytest.raises(BadInput, match=f"^{re.escape(message)}"):
        read(content)


@pytest.mark.parametrize("name", ["ddp", "horovod"])
def test_the_examples_are_valid(name):
    assert read_job(EXAMPLES / f"digits/{name}.yaml", {}, JobSpec("")).spec.gpus.count == 2


def test_a_flag_for_workers_overrides_the_files_schedule(tmp_path):
    (path := tmp_path / "job.yaml").write_text("run: train\nschedule: 0:2,500:8")
    spec = read_job(path, {"workers": "4"}, JobSpec("")).spec
    assert (spec.workers, spec.schedule) == ((4, 4), ())


@pytest.mark.parametrize(
    "text",
    [
        "resume_args: --resume {checkpoint}",
        "resume_args: |\n  --resume \\\n  {checkpoint}",
        "resume_args: [--resume, {checkpoint}]",
        "resume_args: [--resume, '{checkpoint}']",
    ],
)
def test_resume_args_may_be_a_line_a_block_or_a_list(tmp_path, text):
    (path := tmp_path / "job.yaml").write_text(
        f"run: train\nrestore: folder\nexclude: a/\n{text}\n"
    )
    spec = read_job(path, {}, JobSpec("")).spec
    assert with_resume_args(spec.run, spec.resume_args, "x").replace("'", "") == "train --resume x"
    assert (spec.restore, spec.exclude) == (Restore.FOLDER, ("a",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name:\xa0a\nrun: train\n", "non-breaking spaces"),
        ("gpus: " + "9" * 5000, "a count from 0 to 64"),
    ],
    ids=range(2),
)
def test_a_refusal_names_a_cause_that_is_hard_to_see(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_job(tmp_path / "job.yaml", {}, JobSpec(""))
