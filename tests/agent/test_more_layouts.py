"""Other ways of saving that real code has, cut short or finished at a stop."""

import hashlib
import json

import pytest

from hybridrun.agent.folder import bulk, catalog
from hybridrun.state import retention
from hybridrun.sync import capture
from tests.support.attempts import SETTLE, Job, tree
from tests.support.random_scripts import torch_file


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, retries=3, resume_args="--resume {checkpoint}")


def content_of(path, step):
    is_json = path.endswith(".json")
    return json.dumps({"losses": [0.1] * step}).encode() if is_json else torch_file(step)


def save(job, paths, step):
    for path in paths:
        job.write(path.format(step), content=content_of(path, step))


@pytest.mark.parametrize("ending", ["stop", "crash", "cut_power"])
@pytest.mark.parametrize(
    "paths",
    [
        ("checkpoints/state.json", "checkpoints/model.pt"),
        ("checkpoints/model.pt", "checkpoints/state.json"),
        ("out/actor/state.pt", "out/critic/state.pt"),
        ("model/state.pt", "optimizer/state.pt"),
        ("checkpoints/best_model.pt", "checkpoints/best_optim.pt"),
        ("checkpoints/ckpt_{}00_0.pt", "checkpoints/ckpt_{}00_1.pt"),
    ],
    ids=" ".join,
)
def test_a_save_of_which_only_the_first_file_was_written_is_not_resumed_from(job, paths, ending):
    for step in range(1, 5):
        save(job, paths, step)
        job.wait(3 * SETTLE)
    before = tree(job.path)
    save(job, paths[:1], 5)
    job.wait(2 * SETTLE)
    getattr(job, ending)()
    assert tree(job.path) | {"checkpoints": None} == before | {"checkpoints": None}


@pytest.mark.parametrize(
    ("periodic", "on_signal"),
    [
        (["checkpoints/step-{}.pt"], ["checkpoints/interrupted.pt"]),
        (["checkpoints/last.pt", "models/best.pt"], ["checkpoints/last.pt"]),
        (["out/model.pt", "predictions/epoch_{}.pt"], ["out/model.pt"]),
    ],
)
def test_a_smaller_save_on_a_signal_is_resumed_from_each_time(job, periodic, on_signal):
    for step in (10, 20):
        for earlier in (2, 1):
            save(job, periodic, step - earlier)
            job.wait(3 * SETTLE)
        save(job, on_signal, step)
        job.stop()
        assert job.resume_from == on_signal[0]
        assert (job.path / job.resume_from).read_bytes() == torch_file(step)


def test_files_that_are_named_by_hashes_are_counterparts(job):
    for step in (1, 2, 3):
        job.wait(2 * SETTLE)
        name = hashlib.md5(b"%d" % step).hexdigest()
        job.write(f"checkpoints/{step}/d/{name}", f"checkpoints/{step}/manifest", content=b"\0")
    job.stop()
    assert job.resume_from == "checkpoints/3"


@pytest.mark.parametrize(
    "other", ["checkpoints/sam_vit_h.pth", "out/export.onnx", "out/ckpt-3_temp/part"]
)
def test_a_download_an_export_or_a_temporary_folder_is_not_offered(job, other):
    job.save("out/last.pt")
    job.wait(100)
    job.save(other)
    job.stop()
    assert job.resume_from == "out/last.pt"


@pytest.mark.parametrize("name", ["ckpt_{rank}.pt", "worker{rank}/state.pt", "s{step}0_g{rank}.pt"])
def test_the_saves_of_nodes_are_matched_when_their_names_hold_a_rank(tmp_path, name):
    job = Job(tmp_path, nodes=2)
    for step in (1, 2, 3):
        paths = [f"checkpoints/{name.format(step=step, rank=rank)}" for rank in (0, 1)]
        for node, path in zip(job.nodes, paths, strict=True):
            node.write(path, torch_file(step))
        job.wait(3 * SETTLE)
    job.cut_power()
    assert [tree(job.path)[path] for path in paths] == [torch_file(3)] * 2


def test_a_dataset_of_tensors_is_not_taken_for_checkpoints(job, monkeypatch):
    monkeypatch.setattr(catalog, "BULK_FILES", 20)
    job.write(*(f"tensors/{number}.pt" for number in range(30)), "checkpoints/step-1.pt")
    assert job.wait(2 * SETTLE) == ["checkpoints/step-1.pt"]


def test_a_large_file_that_is_written_just_before_a_slow_save_is_no_bulk(job, monkeypatch):
    monkeypatch.setattr(bulk, "BULK_BYTES", 5000)
    job.write("checkpoints/.replay", content=bytes(6000))
    for length in range(40, 100, 10):
        job.write("checkpoints/last.pt", content=torch_file()[:length])
        job.wait(1)
    job.write("checkpoints/last.pt")
    job.wait(0)
    job.now += SETTLE
    assert job.wait(0)
    assert job.state.resume_point.missing == ()


def test_no_result_of_a_job_that_fails_every_try_could_have_been_collected(tmp_path):
    job = Job(tmp_path)
    job.write("train.log", content="line")
    job.save("checkpoints/step-1.pt")
    job.stop()
    kept_during = {}
    while attempt := job.state.attempt:
        kept_during[attempt.number] = set(retention.kept_snapshots(job.state))
        job.write("checkpoints/step-2.pt", content=torch_file(attempt.number)[:50])
        job.crash()
    assert len(kept_during) == 3
    for result in job.state.results:
        later = (kept for number, kept in kept_during.items() if number > result.layer.attempt)
        assert all(result.snapshot in kept for kept in later)


def test_a_checkpoint_that_was_deleted_to_be_written_again_survives_a_crash(job):
    for path in ("checkpoints/pretrained.pth", "out/last.pt"):
        job.save(path)
    (job.path / "out/last.pt").unlink()
    job.crash()
    assert job.resume_from == "out/last.pt"


def test_a_save_whose_json_file_a_crash_cut_short_is_not_resumed_from(job):
    paths = "checkpoints/model.pt", "checkpoints/state.json"
    save(job, paths, 1)
    job.wait(2 * SETTLE)
    before = tree(job.path)
    save(job, paths, 2)
    job.write(paths[1], content='{"losses": [0.')
    job.crash()
    assert tree(job.path) == before


@pytest.mark.parametrize("ending", ["stop", "crash", "cut_power"])
@pytest.mark.parametrize("pause", [0, 1, 3 * SETTLE], ids="pause {}".format)
@pytest.mark.parametrize("written", [1, 2])
@pytest.mark.parametrize("folder", ["out/checkpoint-{}", "out/step_{}"])
def test_a_folder_that_begins_with_its_config_is_restored_whole_or_not_at_all(
    job, folder, written, pause, ending
):
    paths = [f"{folder}/{name}" for name in ("config.json", "model.pt", "optimizer.pt")]
    for step in (1, 2):
        save(job, paths, step)
        if pause:
            job.wait(pause)
    before = tree(job.path)
    save(job, paths[:written], 3)
    job.wait(2 * SETTLE)
    getattr(job, ending)()
    assert tree(job.path) == before


@pytest.mark.parametrize(
    "best", ["run/best/model.pt", "run/model_best/model.pt", "out/best_model.pt"]
)
def test_a_best_model_in_a_folder_of_its_own_is_not_offered_although_it_is_newer(job, best):
    job.save("run/step_1/model.pt", "run/step_1/optimizer.pt", content=torch_file(1))
    job.save(best, content=torch_file(1))
    assert job.state.resume_point.path == "run/step_1"
    job.cut_power()
    assert tree(job.path)[best] == torch_file(1)


@pytest.mark.parametrize("other", ["pretrained/checkpoint.pt", "predictions/epoch_1.pt"])
def test_a_best_model_is_offered_rather_than_a_download_or_predictions(job, other):
    job.save(other, content=torch_file(0))
    job.save("run/best/model.pt", content=torch_file(1))
    assert job.state.resume_point.path == "run/best/model.pt"


@pytest.mark.parametrize("ending", ["cut_power", "stop", "crash"])
def test_a_save_is_not_resumed_from_without_the_best_model_that_was_being_written(job, ending):
    job.save("checkpoints/last.pt", "best/model.pt", content=torch_file(1))
    job.write("checkpoints/last.pt", content=torch_file(2))
    job.write("best/model.pt", content=torch_file(2)[:-30])
    job.wait(0)
    job.wait(5 * SETTLE)
    getattr(job, ending)()
    found = tree(job.path)
    assert (found["checkpoints/last.pt"], found["best/model.pt"]) == (torch_file(1),) * 2


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_a_torn_first_save_leaves_the_results_once_the_job_has_saved_again(job, ending):
    torn = torch_file(1)[:-30]
    job.write("out/checkpoint-1/model.pt", content=torn)
    job.wait(1)
    getattr(job, ending)()
    assert job.results() == {"out/checkpoint-1/model.pt": torn}
    job.save("out/checkpoint-2/model.pt", content=torch_file(2))
    assert job.finish() == {"out/checkpoint-2/model.pt": torch_file(2)}


@pytest.mark.parametrize("ending", ["stop", "crash", "cut_power"])
@pytest.mark.parametrize("kind", ["link", "name", "number"])
def test_a_pointer_stays_with_its_save_when_the_next_began_before_the_agent_looked(
    job, kind, ending
):
    pointer = job.path / "checkpoints/latest"

    def save_and_point(step):
        job.write(f"checkpoints/step-{step}.pt", content=torch_file(step))
        pointer.unlink(missing_ok=True)
        if kind == "link":
            pointer.symlink_to(f"step-{step}.pt")
        else:
            job.write(
                "checkpoints/latest", content=f"step-{step}.pt" if kind == "name" else str(step)
            )
        return tree(job.path)["checkpoints/latest"]

    save_and_point(1)
    job.wait(3 * SETTLE)
    to_the_second = save_and_point(2)
    job.write("checkpoints/step-3.pt", content=torch_file(3)[:-30])
    job.wait(SETTLE)
    getattr(job, ending)()
    assert job.resume_from == "checkpoints/step-2.pt"
    assert tree(job.path)["checkpoints/latest"] == to_the_second


@pytest.mark.parametrize("ending", ["stop", "crash", "cut_power"])
def test_a_whole_best_model_is_kept_with_its_save_when_the_next_save_is_torn(job, ending):
    for step in (1, 2, 3):
        save(job, ["run/step_{}/model.pt", "run/best/model.pt"], step)
        job.wait(3 * SETTLE if step < 3 else 0)
    job.write("run/step_4/model.pt", content=torch_file(4)[:-30])
    job.wait(2 * SETTLE if ending == "cut_power" else 0)
    getattr(job, ending)()
    assert job.resume_from == "run/step_3/model.pt"
    assert tree(job.path)["run/best/model.pt"] == torch_file(3)


def newest_and_pointed_to(job, folder):
    job.cut_power()
    return job.state.resume_point.path, f"{folder}/{tree(job.path)[f'{folder}/latest'].decode()}"


@pytest.mark.parametrize("folder", ["checkpoints", "output"])
@pytest.mark.parametrize("pointer", ["step-3.pt", ""], ids=["moved on", "being rewritten"])
def test_a_save_is_not_stored_with_an_older_pointer_once_its_own_is_gone(job, folder, pointer):
    job.write(f"{folder}/step-1.pt")
    job.save(f"{folder}/latest", content="step-1.pt")
    job.wait(10)
    job.write(f"{folder}/step-2.pt", f"{folder}/step-3.pt")
    job.write(f"{folder}/latest", content=pointer)
    job.nodes[0].open_files = [f"{folder}/step-3.pt"]
    job.wait(1)
    newest, pointed_to = newest_and_pointed_to(job, folder)
    assert newest == pointed_to


@pytest.mark.parametrize("patterns", [{}, {"checkpoints": ("output/*-*",)}], ids=str)
@pytest.mark.parametrize("files", ["step-{}.pt", "checkpoint-{}/model.pt"])
def test_a_save_is_not_stored_if_its_pointer_moves_during_the_upload(
    tmp_path, monkeypatch, files, patterns
):
    job, upload = Job(tmp_path, retries=9, **patterns), capture._Capture.run

    def save_and_point(step):
        job.write(f"output/{files.format(step)}")
        job.write("output/latest", content=files.format(step).partition("/")[0])

    def slow_upload(*arguments):
        monkeypatch.undo()
        save_and_point(30)
        return upload(*arguments)

    save_and_point(1)
    job.wait(3 * SETTLE)
    save_and_point(2)
    monkeypatch.setattr(capture._Capture, "run", slow_upload)
    job.wait(SETTLE)
    newest, pointed_to = newest_and_pointed_to(job, "output")
    assert newest == pointed_to


def test_saves_that_are_seen_late_are_not_taken_for_rapid_ones(job):
    files = ["run/step_{}/model.pt", "run/best/model.pt"]
    save(job, files, 1)
    job.wait(3 * SETTLE)
    save(job, files, 2)
    job.now += 3 * SETTLE  # The agent is busy, and looks only now.
    job.write("run/step_3/model.pt", content=torch_file(3)[:-30])
    job.wait(1)
    job.write("run/step_3/model.pt", content=torch_file(3))
    job.write("run/best/model.pt", content=torch_file(3)[:-30])
    job.wait(SETTLE)
    job.cut_power()
    found = tree(job.path)
    assert found["run/best/model.pt"] == found[job.state.resume_point.path]
