import random

import pytest

from hybridrun.model.inventory import Bursting
from hybridrun.simulate import audit, policies
from hybridrun.simulate.engine import simulate
from hybridrun.simulate.model import Holding, Model
from hybridrun.simulate.traces import Steps, TraceJob, example, read_jobs

ONE_GPU = Model(1, 1)


def trace(*rows):
    return [TraceJob(str(n), "", *row) for n, row in enumerate(rows, 1)]


def run(jobs, model=ONE_GPU, name="default", patience=None):
    outcome = simulate(jobs, model, policies.named(name, jobs, Bursting(), patience))
    assert list(audit.faults(jobs, model, outcome.schedule)) == []
    return outcome


def test_a_boot_and_a_move_are_both_billed_and_neither_is_work():
    outcome = run(trace((0, 5000, 1), (0, 20_000, 1)), patience=0)
    assert [each for each in outcome.schedule if each.job == "2"] == [
        Holding("2", "cloud", 1, 0, 5300, 4700),
        Holding("2", 0, 1, 5300, 20_600, 15_300),
    ]
    assert outcome.cloud_gpu_hours == 5300 / 3600


@pytest.mark.parametrize(
    ("name", "second_starts", "where"),
    [
        ("never", 9000, 0),
        ("no-wait", 10, "cloud"),
        ("constant-wait", 1260, "cloud"),
        ("starburst", 260, "cloud"),
    ],
)
def test_each_rival_keeps_to_its_own_rule(name, second_starts, where):
    schedule = run(trace((0, 9000, 1), (10, 1000, 1)), name=name).schedule
    assert [(h.start, h.machine) for h in schedule if h.job == "2"] == [(second_starts, where)]


def test_on_the_example_ours_is_cheaper_than_starburst_at_the_same_waiting():
    jobs, model = example(), Model(1, 8)
    ours, theirs = run(jobs, model), run(jobs, model, "starburst", 0.4)
    assert ours.mean_completion < theirs.mean_completion
    assert ours.cloud_gpu_hours < theirs.cloud_gpu_hours


def test_a_job_outlasts_any_number_of_preemptions_as_it_boots():
    probes = Steps((n * 195, (n + 1) * 195, n > 12 or n % 2 == 0) for n in range(100))
    assert probes.longest_spell == 88 * 195, "rows that say the same are one spell"
    outcome = run(trace((0, 3600, 16)), Model(1, 8, capacity=probes))
    assert (outcome.preemptions, list(outcome.completions)) == (6, ["1"])


@pytest.mark.parametrize("seed", range(40))
def test_any_schedule_passes_the_audit_and_no_deadline_is_missed(seed):
    dice = random.Random(seed)
    rows = (
        (
            dice.randrange(0, 50_000, 100),
            dice.choice([0, 100, 9000, 40_000]),
            dice.choice([1, 2, 4, 6, 12]),
        )
        for _ in range(30)
    )
    jobs = trace(*sorted(rows))
    spells = Steps(
        (n * 5000, (n + 1) * 5000, dice.choice([0, 1, 3]) if n else 3) for n in range(20)
    )
    model = Model(
        3,
        4,
        estimates=seed % 4 > 0,
        capacity=dice.choice([None, spells]),
        checkpoint_interval=dice.choice([None, None, 600]),
        deadline=dice.choice([None, 1.3]),
    )
    for name in policies.NAMES:
        outcome = run(jobs, model, name)
        if name == "default" and model.deadline and model.estimates:
            long = (job for job in jobs if job.duration > 1000)
            assert all(outcome.completions[job.id] <= 1.3 * job.duration for job in long)


@pytest.mark.parametrize(
    ("schedule", "fault"),
    [
        ([("1", 0, 1, 0, 100, 100), ("2", 0, 1, 99, 199, 100)], "2 GPUs in use"),
        ([("1", 0, 1, 0, 100, 100), ("2", "cloud", 1, 0, 100, 100)], "more work than it has time"),
        ([("1", 0, 1, 0, 100, 100), ("2", 0, 1, 100, 150, 50)], "not done just its own work"),
    ],
)
def test_the_audit_finds_what_is_made_up(schedule, fault):
    (found,) = audit.faults(
        trace((0, 100, 1), (0, 100, 1)), ONE_GPU, [Holding(*r) for r in schedule]
    )
    assert fault in found


@pytest.mark.parametrize("mark", ",;\t")
def test_a_trace_is_read_as_any_spreadsheet_saves_it(tmp_path, mark):
    path = tmp_path / "jobs.csv"
    path.write_text(
        "job_id,submit_s,duration_s,gpus\r\n1,0,60.5,8\r\n".replace(",", mark), "utf-16"
    )
    assert read_jobs(path) == trace((0, 60.5, 8))
