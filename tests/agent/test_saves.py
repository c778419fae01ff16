"""When a job's folder is fit to resume from, and which checkpoint the job is offered."""

import os
import shutil
import time

import pytest

from hybridrun.agent.folder import catalog
from hybridrun.agent.folder.groups import LONG_WAIT
from hybridrun.model.spec import DEFAULT_CHECKPOINTS, Restore
from hybridrun.sync import capture
from hybridrun.sync.patterns import matcher
from tests.support.attempts import SETTLE, Job, tree
from tests.support.random_scripts import torch_file

PAIR = "checkpoints/model.pt", "checkpoints/optimizer.pt"
TORN = torch_file()[:-30]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, retries=9, keep=9)


def resumed(job, *paths):
    """Cut the power, and return these files as the next attempt finds them."""
    job.cut_power()
    return [tree(job.path).get(path) for path in paths]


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


def test_a_save_is_taken_once_it_has_settled(job):
    job.write("checkpoints/step-1/model", content="state")
    assert job.wait(SETTLE - 1) == []
    job.write("checkpoints/step-1/optimizer", content="state")
    assert job.wait(SETTLE - 1) == []
    assert job.wait(1) == ["checkpoints/step-1"]


def test_nothing_is_taken_while_a_checkpoint_file_is_open_or_torn_and_the_reason_is_told(job):
    job.nodes[0].open_files = ["checkpoints/step-1"]
    job.write("checkpoints/step-1", content="half")
    assert job.wait(99) == []
    assert "step-1 is skipped: the job has it open for writing" in job.nodes[0].report.skipped
    job.nodes[0].open_files = []
    assert job.wait(0) == ["checkpoints/step-1"]
    job.write("checkpoints/step-2", content=TORN)
    assert job.wait(99) == ["checkpoints/step-1"]
    assert job.nodes[0].report.skipped == "checkpoints/step-2 is skipped: it is cut short"


@pytest.mark.parametrize("ending", ["cut_power", "stop", "crash"])
def test_half_of_a_pair_is_never_resumed_from(job, ending):
    job.save(*PAIR, content=torch_file(20))
    job.write(PAIR[0], content=torch_file(40))
    job.wait(5 * SETTLE)
    getattr(job, ending)()
    assert [tree(job.path)[path] for path in PAIR] == [torch_file(20)] * 2


def test_a_pair_is_learned_even_if_its_files_come_further_apart_than_the_settling_time(job):
    for path in (*PAIR, PAIR[0]):
        job.save(path, content=torch_file(20 if job.now < 2 * SETTLE else 40))
    assert resumed(job, *PAIR) == [torch_file(20)] * 2


@pytest.mark.parametrize(
    "name", ["checkpoints/{}.pt", "checkpoints/{}-{}.pt", "out/step-{1}/{0}.pt"]
)
@pytest.mark.parametrize("polls", [False, True])
def test_a_save_on_notice_is_kept_right_after_a_first_save_that_paused(job, name, polls):
    first, last = (
        [name.format(part, step) for part in ("model", "optimizer")] for step in (20, 21)
    )
    job.save(first[0], content=torch_file(20))
    job.nodes[0].stopping = True
    job.write(first[1], content=torch_file(20))
    if polls:
        job.wait(0)
    job.save(last[0], content=torch_file(21))
    job.write(last[1], content=torch_file(21))
    job.stop()
    assert [tree(job.path).get(path) for path in last] == [torch_file(21)] * 2


@pytest.mark.parametrize("missed", range(1, 7))
@pytest.mark.parametrize("seen", range(1, 5))
def test_a_pair_with_a_pause_stays_together_though_the_agent_misses_writes(
    job, monkeypatch, seen, missed
):
    monkeypatch.setattr(catalog, "_STALE_NS", 10**15)  # The files' times are not the real ones.
    for number in range(12):
        job.write(PAIR[number % 2], content=torch_file(number // 2))
        pause = (2 + 2 * (number % 2)) * SETTLE
        if seen <= number < seen + missed:  # The agent is busy with an upload.
            job.now += pause
        else:
            job.wait(pause)
    assert resumed(job, *PAIR) == [torch_file(5)] * 2


def test_a_new_kind_of_file_may_open_a_save_of_a_running_job(job):
    job.save(PAIR[1], content=torch_file(20))
    job.save(*PAIR, content=torch_file(40))
    assert resumed(job, *PAIR) == [torch_file(40)] * 2


def test_the_pair_is_still_known_after_a_resume(job):
    job.save(*PAIR, content=torch_file(20))
    job.cut_power()
    job.save(PAIR[0], content=torch_file(40))
    assert resumed(job, *PAIR) == [torch_file(20)] * 2


def test_a_save_that_lacks_a_file_waits_longer_but_not_for_ever(job):
    job.save("checkpoints/step-1/model", "checkpoints/step-1/optimizer")
    job.write("checkpoints/step-2/model")
    assert job.wait(LONG_WAIT * SETTLE - 1) == ["checkpoints/step-1"]
    assert job.wait(1) == ["checkpoints/step-1", "checkpoints/step-2"]


def test_a_save_that_lacks_a_file_has_finished_once_a_later_one_begins(job):
    job.save("checkpoints/step-1/model", "checkpoints/step-1/optimizer")
    job.save("checkpoints/step-2/model")
    job.write("checkpoints/step-3/model", content=TORN)
    assert job.wait(0)[-1] == "checkpoints/step-2"
    job.cut_power()
    assert not (job.path / "checkpoints/step-3").exists()


def test_a_job_that_saves_every_six_seconds_loses_at_most_two_saves(job):
    job.save(*PAIR, content=torch_file(0))
    for number in range(1, 8):  # From now on it saves only one of the files.
        job.write(PAIR[0], content=torch_file(number))
        job.wait(0)
        before = job.state.resume_point.sequence
        job.wait(6)
        assert number <= 2 or job.state.resume_point.sequence == before + 1
    assert resumed(job, PAIR[0]) == [torch_file(7)]


@pytest.mark.parametrize("name", ["checkpoints/step-{}", "checkpoints/model_{}", "out/ckpt.pt"])
def test_saves_that_come_faster_than_they_settle_still_get_through(job, name):
    for step in range(10):
        job.write(name.format(step), content=torch_file(step) if "." in name else str(step))
        job.wait(1)
    assert resumed(job, name.format(9)) != [None]
    assert tree(job.path)[name.format(9)] in (torch_file(9), b"9")


def test_a_pair_that_is_overwritten_faster_than_it_settles_is_never_mixed(tmp_path):
    for writes in range(3, 12):
        (root := tmp_path / str(writes)).mkdir()
        job = Job(root)
        for number in range(writes):
            job.write(PAIR[number % 2], content=torch_file(number // 2))
            job.wait(1)
        model, optimizer = resumed(job, *PAIR)
        assert model == optimizer
        assert writes < 4 or model == torch_file(writes // 2 - 1)


def test_folders_that_are_rotated_faster_than_they_settle_still_get_through(job):
    for step in range(1, 6):
        job.write(f"checkpoints/c-{step}/model", f"checkpoints/c-{step}/optimizer", content="x")
        shutil.rmtree(job.path / f"checkpoints/c-{step - 2}", ignore_errors=True)
        job.wait(1)
    assert job.points()[-1] == "checkpoints/c-5"


@pytest.mark.parametrize("log", ["history.csv", "checkpoints/train.log", "checkpoints/progress"])
def test_a_log_never_delays_a_resume_point_and_is_taken_at_its_length(job, log):
    job.nodes[0].open_files = [log]
    with (job.path / log).open("a", buffering=1) as file:
        for step in range(9):
            print(step, file=file)
            if step == 4:
                job.write("checkpoints/last.pt")
            job.wait(1)
    (kept,) = resumed(job, log)
    assert kept in (b"0\n1\n2\n3\n4\n5\n6\n", b"0\n1\n2\n3\n4\n5\n6\n7\n")
    assert job.resume_from == "checkpoints/last.pt"


def test_a_database_that_stays_open_among_the_checkpoints_delays_only_the_first_save(job):
    job.nodes[0].open_files = ["checkpoints/study.db"]
    job.write("checkpoints/study.db", content=b"\0binary")
    for step in (1, 2, 3):
        job.save(f"checkpoints/step-{step}.pt")
    assert job.points()[-1] == "checkpoints/step-3.pt"


def test_a_file_that_changes_while_it_is_read_keeps_its_previous_version(job, monkeypatch):
    job.write("state.json", content="first")
    job.save("checkpoints/step-1")
    job.write("state.json", content="second")
    real = capture._Capture.run

    def rewritten_meanwhile(self, *arguments):
        job.write("state.json", content="a third, and longer")
        return real(self, *arguments)

    monkeypatch.setattr(capture._Capture, "run", rewritten_meanwhile)
    job.save("checkpoints/step-2")
    assert resumed(job, "state.json") == [b"first"]
    assert job.resume_from == "checkpoints/step-2"


@pytest.mark.parametrize("fate", ["overwritten", "replaced"])
def test_a_checkpoint_that_changes_while_it_is_copied_is_whole_or_not_taken(job, monkeypatch, fate):
    real = capture._Capture.run

    def changed_meanwhile(self, *arguments):
        if fate == "replaced":
            (job.path / "checkpoints/last.pt").unlink()
        job.write("checkpoints/last.pt", content=TORN)
        return real(self, *arguments)

    monkeypatch.setattr(capture._Capture, "run", changed_meanwhile)
    job.save("checkpoints/last.pt", content=torch_file())
    assert resumed(job, "checkpoints/last.pt") == [torch_file() if fate == "replaced" else None]


def test_a_save_that_is_deleted_while_it_is_copied_keeps_its_small_files(job, monkeypatch):
    real, paths = capture._Capture.run, ["checkpoint-1/model.pt", "checkpoint-1/state.json"]

    def rotated_meanwhile(self, *arguments):
        shutil.rmtree(job.path / "checkpoint-1", ignore_errors=True)
        return real(self, *arguments)

    job.write(paths[0])
    job.write(paths[1], content="{}")
    monkeypatch.setattr(capture._Capture, "run", rotated_meanwhile)
    job.wait(SETTLE)
    assert resumed(job, *paths) == [torch_file(paths[0]), b"{}"]


@pytest.mark.parametrize("ending", ["cut_power", "stop", "crash"])
def test_a_file_of_weights_that_has_only_been_opened_is_not_restored(job, ending):
    job.write("checkpoints/last.pt")
    job.write("export/model.pt", content="")
    job.wait(SETTLE if ending == "cut_power" else 0)
    getattr(job, ending)()
    assert job.resume_from == "checkpoints/last.pt"
    assert "export/model.pt" not in tree(job.path)


def test_once_a_rank_has_crashed_a_quiet_file_proves_nothing(job):
    job.save("checkpoints/step-1/state.pkl", content="whole")
    job.nodes[0].healthy = False
    job.write("checkpoints/step-2/state.pkl", content="cu")
    job.wait(10 * SETTLE)
    job.crash()
    assert set(tree(job.path)) == {"train.py", "checkpoints/step-1/state.pkl"}


def test_after_a_crash_end_marks_and_a_complete_set_prove_a_save(job):
    job.save(*PAIR, content=torch_file(20))
    job.write(*PAIR, content=torch_file(40))
    job.crash()
    assert [tree(job.path)[path] for path in PAIR] == [torch_file(40)] * 2


@pytest.mark.parametrize(("cut_short", "kept"), [((), b"new"), (("checkpoints/last",), b"old")])
def test_a_save_before_exit_143_counts_unless_the_signal_cut_it_short(job, cut_short, kept):
    job.save("checkpoints/last", content="old")
    job.write("checkpoints/last", content="new")
    job.stop(clean=False, cut_short=cut_short)
    assert tree(job.path)["checkpoints/last"] == kept


def test_the_empty_folder_of_the_next_save_is_not_restored(job):
    job.save("out/checkpoint-10/model.pt")
    (job.path / "out/checkpoint-20").mkdir()
    job.stop()
    assert os.listdir(job.path / "out") == ["checkpoint-10"]


def test_files_that_only_the_first_save_writes_do_not_cost_the_save_on_a_stop(job):
    job.save("checkpoints/config.json", "checkpoints/notes.txt", content="{}")
    job.save("checkpoints/last.pt", "checkpoints/best.pt", content=torch_file(1))
    job.write("checkpoints/last.pt", content=torch_file(2))
    job.stop()
    assert tree(job.path)["checkpoints/last.pt"] == torch_file(2)


def test_a_cache_in_another_folder_neither_delays_a_save_nor_is_offered(job):
    job.save("data/features.pt")
    for step in (1, 2):
        job.save("checkpoints/last.pt", content=torch_file(step))
        job.save(f"data/extra-{step}.pt")
    assert resumed(job, "checkpoints/last.pt") == [torch_file(2)]
    assert job.resume_from == "checkpoints/last.pt"


@pytest.mark.parametrize(
    ("late", "content"),
    [("latest", "step-2.pt"), ("latest", "2"), ("best.pt", None), ("meta.json", "{}")],
)
@pytest.mark.parametrize("delay", [1, 2 * SETTLE])
def test_a_pointer_or_a_best_file_comes_along_but_is_not_offered(job, late, content, delay):
    job.write("checkpoints/step-2.pt")
    job.wait(delay)
    job.save(f"checkpoints/{late}", content=content)
    job.stop()
    assert job.resume_from == "checkpoints/step-2.pt"
    assert (job.path / "checkpoints" / late).exists()


@pytest.mark.parametrize(
    ("files", "offered"),
    [
        (PAIR, PAIR[0]),
        (("checkpoints/epoch=1.ckpt", "checkpoints/last.ckpt"), "checkpoints/last.ckpt"),
        (("o/last.pth.tar", "o/checkpoint-2.pth.tar", "o/model_best.pth.tar"), "o/last.pth.tar"),
        (("o/checkpoint-9/model.safetensors", "o/model.safetensors"), "o/checkpoint-9"),
        (("checkpoints/best.pt",), "checkpoints/best.pt"),
    ],
)
def test_the_job_is_offered_something_that_it_can_load(job, files, offered):
    job.save(*files)
    job.stop()
    assert job.resume_from == offered


@pytest.mark.parametrize(
    ("files", "offered"),
    [
        (("out/ckpt.pt",), "out/ckpt.pt"),
        (("out/step_4/model.bin", "out/step_4/optimizer.bin"), "out/step_4"),
        (("state/pytorch_model.bin", "state/random_states_0.pkl"), "state"),
    ],
)
def test_a_checkpoint_known_by_its_content_is_offered_once_the_job_has_read_it(job, files, offered):
    job.save(*files)
    job.stop()
    assert job.resume_from is None
    (job.path / files[0]).read_bytes()
    job.stop()
    assert job.resume_from == offered


def test_a_job_that_names_its_patterns_has_no_other_checkpoints(tmp_path):
    job = Job(tmp_path, checkpoints=("saves/*",))
    assert job.save("out/ckpt.pt") == []
    assert job.save("saves/a") == ["saves/a"]


def test_the_order_of_saves_depends_on_neither_file_times_nor_names(job):
    job.save("checkpoints/step-9.pt")
    job.write("checkpoints/step-3.pt")
    os.utime(job.path / "checkpoints/step-3.pt", (time.time() - 3600,) * 2)
    assert job.wait(SETTLE)[-1] == "checkpoints/step-3.pt"
    (job.path / "checkpoints/step-9.pt").rename(job.path / "checkpoints/step-1.pt")
    assert job.wait(SETTLE)[-1] == "checkpoints/step-1.pt"


def test_a_temporary_file_that_stays_in_a_complete_save_does_not_hold_it_up(job):
    job.save("checkpoints/step-1/model")
    assert job.save("checkpoints/step-2/model", "checkpoints/step-2/lock.tmp")[-1].endswith("-2")


def test_two_thousand_shards_are_one_save_and_take_seconds(job):
    began = time.process_time()
    job.save(*(f"checkpoints/shard-{number}.pt" for number in range(2000)))
    job.cut_power()
    assert len(os.listdir(job.path / "checkpoints")) == 2000
    assert time.process_time() - began < 30


def test_a_restarted_agent_carries_on_where_the_last_one_was(job):
    job.write("notes", content="kept")
    job.save(*PAIR, content=torch_file(20))
    job.write(PAIR[0], content=torch_file(40))
    job.nodes[0].restart_agent()
    assert len(job.wait(2 * SETTLE)) == 1
    job.save(PAIR[1], content=torch_file(40))
    assert resumed(job, *PAIR, "notes") == [torch_file(40), torch_file(40), b"kept"]


def test_with_restore_folder_any_quiet_moment_is_a_resume_point(tmp_path):
    job = Job(tmp_path, restore=Restore.FOLDER)
    job.nodes[0].open_files = ["out/2.txt"]
    job.save("out/1.txt", "out/2.txt", content="done")
    assert resumed(job, "out/1.txt", "out/2.txt") == [b"done", None]
    assert job.resume_from is None


def test_with_restore_folder_a_job_that_is_never_quiet_is_saved_too(tmp_path):
    job = Job(tmp_path, restore=Restore.FOLDER)
    for number in range(LONG_WAIT * SETTLE + 2):
        job.write(f"out/{number}.txt", content="done")
        job.wait(1)
    assert resumed(job, "out/50.txt") == [b"done"]


def test_a_save_that_finishes_while_the_one_before_is_being_taken_is_not_missed(job):
    def saves_meanwhile():
        job.nodes[0].being_written = list
        job.write("out/checkpoint-2/model.pt")
        job.write("out/checkpoint-3/model.pt", content=TORN)
        return []

    job.write("out/checkpoint-1/model.pt")
    job.nodes[0].being_written = saves_meanwhile
    assert job.wait(3 * SETTLE)[-1] == "out/checkpoint-2"


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_of_several_saves_between_two_looks_the_last_is_taken_whole(job, ending):
    for step in (1, 2, 3):
        job.write("o/last.pth.tar", f"o/checkpoint-{step}.pth.tar", content=torch_file(step))
        job.write("o/model_best.pth.tar", content=torch_file(step))
    before = tree(job.path)
    job.wait(0)
    getattr(job, ending)()
    assert tree(job.path) == before
