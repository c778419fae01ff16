import io
import shutil
import zipfile

import pytest

from hybridrun.agent.checkpoints import Checkpoints
from hybridrun.agent.depot import Depot
from hybridrun.agent.folder import AttemptFolder
from hybridrun.agent.inputs import Inputs
from hybridrun.agent.workspace import Workspace
from hybridrun.model.spec import DEFAULT_CHECKPOINTS, JobSpec, Submission
from hybridrun.sync.capture import capture
from hybridrun.sync.patterns import matcher
from hybridrun.sync.push import push
from hybridrun.sync.source import FolderSource
from hybridrun.wire.messages import Order
from tests.support.folders import restored

SETTLE = 3


class Job:
    def __init__(self, root):
        (root / "code/checkpoints").mkdir(parents=True)
        (root / "code/checkpoints/submitted").write_text("not the job's own")
        self.depot = Depot(root, None)
        code = push(FolderSource(root / "code"), self.depot.cache.store).name
        order = Order(1, 1, Submission("", JobSpec("x"), code), "ws1", "local", 0, (), (), SETTLE)
        folder = AttemptFolder(root / "attempt")
        Inputs(folder, order, self.depot).lay_out()
        self.workspace = Workspace(folder, order, self.depot.cache.store)
        self.checkpoints = Checkpoints(self.workspace, self.depot, order, [])

    def write(self, name, content=b"state"):
        path = self.workspace.path / "checkpoints" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)

    def saved_at(self, now, being_written=(), asked=()):
        self.checkpoints.save_settled(now, asked, lambda: list(being_written))
        return self.saved()

    def saved(self):
        return [part.path.removeprefix("checkpoints/") for part in self.checkpoints.parts]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def a_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.pkl", "weights" * 100)
    return buffer.getvalue()


def test_a_folder_is_saved_once_it_has_settled(job):
    job.write("step-1/model")
    assert job.saved_at(0) == []
    job.write("step-1/optimizer")
    assert job.saved_at(SETTLE) == []
    assert job.saved_at(2 * SETTLE) == ["step-1"]


def test_nothing_is_saved_while_the_job_has_it_open(job):
    job.write("step-1/model")
    job.saved_at(0)
    assert job.saved_at(99, being_written=["checkpoints/step-1/model"]) == []
    assert job.saved_at(99, being_written=["checkpoints/step-10"]) == ["step-1"]


def test_a_whole_torch_file_needs_no_wait_and_a_torn_one_never_counts(job):
    job.write("step-1.pt", a_zip())
    job.write("step-2.pt", a_zip()[:-30])
    assert job.saved_at(0) == job.saved_at(99) == ["step-1.pt"]
    job.checkpoints.save_last(100, clean=True)
    assert job.saved() == ["step-1.pt"]


@pytest.mark.parametrize(("clean", "saved"), [(True, {"a", "b.pt"}), (False, {"b.pt"})])
def test_after_an_unclean_exit_only_an_end_mark_proves_a_checkpoint_whole(job, clean, saved):
    job.write("a")
    job.write("b.pt", a_zip())
    job.write("c.tmp")
    job.checkpoints.save_last(0, clean)
    assert set(job.saved()) == saved


def test_a_checkpoint_that_changes_while_it_is_copied_is_not_saved(job, monkeypatch):
    job.write("last", b"one")
    job.saved_at(0)
    store = job.depot.cache.store
    put = store.put
    monkeypatch.setattr(store, "put", lambda *a: (job.write("last", b"three"), put(*a)))
    assert job.saved_at(SETTLE) == []


def test_a_node_says_it_has_no_part_only_after_a_wait_and_if_it_writes_none_like_it(job):
    job.write("shards-1")
    asked = ["checkpoints/shards-2", "checkpoints/model-2"]
    job.saved_at(0, asked=asked)
    assert job.checkpoints.absent(1) == ()
    assert job.checkpoints.absent(SETTLE) == ("checkpoints/model-2",)


@pytest.mark.parametrize(
    ("path", "matches"),
    [
        ("checkpoints/last.pt", True),
        ("checkpoints/.last.pt", False),
        ("checkpoints", False),
        ("checkpoint-500", True),
        ("out/run1/checkpoint-500", True),
        ("logs/v0/epoch=1.ckpt", True),
        ("model.pt", False),
    ],
)
def test_the_default_patterns(path, matches):
    assert bool(matcher(DEFAULT_CHECKPOINTS).fullmatch(path)) == matches


def test_a_folder_that_lacks_a_file_of_its_predecessor_waits_longer_but_not_for_ever(job):
    for name in ("step-1/model", "step-1/optimizer"):
        job.write(name)
    job.saved_at(0)
    assert job.saved_at(SETTLE) == ["step-1"]
    job.write("step-2/model")
    assert job.saved_at(10) == job.saved_at(10 + 5 * SETTLE) == ["step-1"]
    assert job.saved_at(1000) == ["step-2"]


def test_a_rename_inside_a_saved_folder_is_saved_too(job):
    job.write("step-1/a")
    job.checkpoints.save_last(0, clean=True)
    (before,) = job.checkpoints.parts
    folder = job.workspace.path / "checkpoints/step-1"
    (folder / "a").rename(folder / "b")
    job.checkpoints.save_last(1, clean=True)
    assert job.checkpoints.parts[0].snapshot != before.snapshot


def test_shards_and_folds_do_not_replace_each_other(job):
    names = {"model-1-of-2.bin", "model-2-of-2.bin", "fold1", "fold2", "9-rank0", "9-rank1"}
    for name in ("8-rank0", *names):
        job.write(name)
    job.checkpoints.save_last(0, clean=True)
    assert set(job.saved()) == names


def test_best_beside_a_numbered_folder_is_saved_too(job):
    job.write("step-900/model")
    job.write("best/model")
    job.saved_at(0)
    assert set(job.saved_at(SETTLE)) == {"best", "step-900"}


def test_folders_that_are_rotated_faster_than_they_settle_still_get_through(job):
    for step in range(1, 6):
        job.write(f"step-{step}/model")
        job.write(f"step-{step}/optimizer")
        shutil.rmtree(job.workspace.path / f"checkpoints/step-{step - 2}", ignore_errors=True)
        assert job.saved_at(step / 100) == [f"step-{step - 1}"] * (step > 1)


@pytest.mark.parametrize("fate", ["replaced", "deleted"])
def test_a_file_that_goes_while_it_is_copied_is_saved_whole(job, monkeypatch, tmp_path, fate):
    def capture_after_it_has_gone(*arguments):
        (job.workspace.path / "checkpoints/last.pt").unlink()
        if fate == "replaced":
            job.write("last.pt", a_zip()[:50])
        return capture(*arguments)

    monkeypatch.setattr("hybridrun.agent.depot.capture", capture_after_it_has_gone)
    job.write("last.pt", a_zip())
    whole = (job.workspace.path / "checkpoints/last.pt").read_bytes()
    assert job.saved_at(0) == ["last.pt"]
    files = restored(job.depot.cache.store, job.checkpoints.parts[0].snapshot, tmp_path / "copy")
    assert files[-1][1] == whole


def test_the_reason_for_skipping_is_told_once_it_has_lasted(job):
    job.write("step-1.pt", a_zip()[:-30])
    job.saved_at(0)
    assert job.checkpoints.skipped(SETTLE) == ""
    assert job.checkpoints.skipped(99) == "checkpoints/step-1.pt is skipped: it is cut short"
