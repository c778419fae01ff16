import os
import random
import time

import pytest

from hybridrun import train
from tests.support.needs import need_horovod
from tests.support.waiting import until


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRIDRUN_CHECKPOINT_DIR", str(tmp_path / "saves"))
    return tmp_path / "saves"


def test_the_highest_step_is_loaded_and_old_ones_are_dropped(folder):
    assert train.load() is None
    for step in (8, 9, 10):
        train.save({"step": step}, step, keep=2)
    assert train.load() == {"step": 10}
    assert sorted(os.listdir(folder)) == ["step-10.pt", "step-9.pt"]


def test_a_save_that_fails_leaves_the_one_before_and_nothing_else(folder):
    train.save("good", 1, keep=1)
    with pytest.raises(TypeError, match="pickle"):
        train.save((each for each in ()), 2, keep=1)
    assert (train.load(), os.listdir(folder)) == ("good", ["step-1.pt"])


def test_only_rank_zero_writes(folder, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    train.save("state", 1)
    assert not folder.exists()


@pytest.mark.parametrize("launcher", ["torchrun", "horovod"])
def test_all_ranks_stop_at_the_same_step_though_only_one_is_signalled(site, launcher):
    init = "import torch.distributed as d; d.init_process_group('gloo'); rank = d.get_rank()"
    end = "d.destroy_process_group()"  # Or a thread of Gloo's can abort the exit.
    if launcher == "horovod":
        need_horovod()
        init, end = "import horovod.torch as d; d.init(); rank = d.rank()", "d.shutdown()"
    site.write(
        "job.py",
        f"""
        import signal
        from hybridrun import train
        {init}
        for step in range(100):
            if (rank, step) == (1, 7):
                signal.raise_signal(signal.SIGTERM)
            if train.should_stop():
                break
        print(step)
        {end}
        """,
    )
    done = site.cli("run", "--gpus", 2, "--launcher", launcher, "--", "python", "job.py")
    assert {"[0] 7", "[1] 7"} <= set(done.stdout.splitlines())


def test_log_writes_json_lines_from_rank_0_only_and_never_raises_for_the_disk(
    tmp_path, monkeypatch
):
    import torch

    path = tmp_path / "out/metrics.jsonl"
    monkeypatch.setenv("HYBRIDRUN_METRICS_FILE", str(path))
    train.log(3, loss=torch.tensor(0.5, requires_grad=True), norm=float("inf"))
    monkeypatch.setenv("RANK", "1")
    train.log(4, loss=1)
    assert path.read_text() == '{"step": 3, "loss": 0.5, "norm": "inf"}\n'
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("HYBRIDRUN_METRICS_FILE", "/dev/full")
    train.log(5, loss=1)


def test_saves_are_due_at_the_interval_that_young_and_daly_give(folder, monkeypatch):
    def due_after(seconds, took):
        monkeypatch.setattr(
            train, "_last_save", {"ended": time.monotonic() - seconds, "took": took}
        )
        return train.should_save()

    monkeypatch.setenv("HYBRIDRUN_MEAN_UPTIME", "20000")
    assert [due_after(395, 4), due_after(397, 4)] == [False, True]
    train.save("state", 1)
    assert not train.should_save()


def test_the_scheduler_learns_how_long_a_save_takes_and_gives_advice(site):
    site.write("job.py", "from hybridrun import train; train.should_stop(); train.save(1, 1)")
    job = site.submit("python job.py; sleep 600")
    assert 0 < until(lambda: site.job(job)["checkpoint_interval_s"]) < 1199, (
        "not the default of 1 s"
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_sampler_sees_each_sample_once_per_epoch_across_resizes(seed, monkeypatch):
    dice, state, seen = random.Random(seed), None, {0: [], 1: [], 2: []}
    samples, per_worker = dice.randrange(8, 60), seed % 2 == 1
    while not state or state["epoch"] < 3:
        workers, steps = dice.randint(1, 8), dice.randint(1, 3)
        monkeypatch.setenv("WORLD_SIZE", str(workers))
        for rank in range(workers):
            monkeypatch.setenv("RANK", str(rank))
            sampler = train.Sampler(
                samples, 1 if per_worker else 8, per_worker=per_worker, state=state
            )
            for batch in list(sampler)[:steps]:  # Read ahead, as a DataLoader does.
                assert batch
                seen[sampler.epoch] += batch * bool(sampler.weight)
                sampler.step()
        assert sampler.global_batch_size == (workers if per_worker else 8)
        state = sampler.state_dict()
    assert [sorted(each) for each in seen.values()] == [list(range(samples))] * 3
