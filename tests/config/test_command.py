"""What the client makes of a job's launchers, #SBATCH lines and other parts of its `run`."""

from dataclasses import replace

import pytest

from hybridrun.config.jobfile import read_job
from hybridrun.model.errors import BadInput
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.spec import JobSpec, Launcher


@pytest.fixture
def read(tmp_path):
    def read(run, files=None, defaults=JobSpec(""), **flags):  # noqa: B008
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return read_job(None, {"run": run, **flags}, defaults, tmp_path)

    return read


@pytest.mark.parametrize(
    ("command", "run", "changes"),
    [
        ("horovodrun -np 8 python t.py -np 1", "python t.py -np 1", {"workers": (8, 8)}),
        ("horovodrun --gloo -np 4 -H a:2,b:2 \\\n ./t 'a b'", "./t 'a b'", {"workers": (4, 4)}),
        ("horovodrun -np 2 --min-np 2 --max-np 6 ./t", "./t", {"workers": (2, 6)}),
        ("torchrun --nproc_per_node=4 --nnodes 2 t.py", "python t.py", {"ranks": 4, "nodes": 2}),
        ("torchrun --nproc 2 --max_restarts 3 t.py", "python t.py", {"ranks": 2, "retries": 3}),
        ("torchrun --nnodes 1:3 --nproc-per-node 2 t.py", "python t.py", {"workers": (2, 6)}),
        ("A=1 torchrun --standalone --nproc-per-node gpu -m t", "A=1 python -m t", {}),
        ("python3 -u -m torch.distributed.run --no-python ./t", "./t", {}),
        ("/opt/bin/torchrun t.py  # don't", "/opt/bin/python t.py  # don't", {}),
    ],
)
def test_the_agent_starts_the_ranks_of_a_run_that_is_only_a_launcher(read, command, run, changes):
    launcher = Launcher.HOROVOD if "horovod" in command else Launcher.TORCHRUN
    assert read(command).spec == JobSpec(run, launcher=launcher, **changes)


TWO_EACH = [
    "cd src && torchrun --nproc_per_node=2 train.py",
    "export A=1\ntorchrun --nproc-per-node '2' train.py",
    "torchrun --nproc_per_node 2 train.py 2>&1 | tee log",
    "torchrun --nproc_per_node 2 train.py > log",
    "torchrun --nproc_per_node 2 a.py && torchrun --nproc_per_node 1 b.py",
    "CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc_per_node=2 train.py",
    "python -m torch.distributed.launch --nproc_per_node=2 --use_env train.py",
    "python3.10 -W ignore -um torch.distributed.launch --nproc_per_node 2 train.py",
    "if true; then (cd src; time .venv/bin/torchrun --nproc 2 train.py); fi",
    "nohup env A=1 timeout 5h torchrun --nproc 2 train.py",
    "conda run -n x --no-capture-output torchrun --nproc 2 train.py",
    "bash -lc 'cd src && torchrun --nproc 2 train.py'",
    "accelerate launch --multi_gpu --mixed_precision bf16 --num_processes 2 train.py --lr 1",
    "accelerate launch --gpu_ids 2,3 train.py",
    "accelerate launch --config_file two.yaml train.py",
    "deepspeed --num_gpus=2 train.py --deepspeed ds.json",
    "deepspeed --include localhost:2,3 --master_port 1 train.py",
    "uv run --with deepspeed torchrun --nproc 2 train.py",
    'ARGS="--nproc_per_node 2 \\\n --nnodes 1"\ntorchrun $ARGS train.py',
    'ARGS=(\n  --nproc_per_node 2\n)\ntorchrun "${ARGS[@]}" train.py',
    "CMD='torchrun --nproc 2 train.py'; eval $CMD",
    "$PYTHON -m torch.distributed.launch --nproc_per_node=2 train.py",
    "cd a; torchrun --master_port $(( (RANDOM % 1000) + 20000 )) --nproc 2 train.py",
    'PYTHONPATH="$(dirname $0)/..":$PYTHONPATH python -m torch.distributed.launch --nproc 2 t.py',
    "bash -x scripts/train.sh 5",
    "cd scripts && ./train.sh",
    "sh scripts/outer.sh",
]
FILES = {
    "two.yaml": "distributed_type: MULTI_GPU\nnum_processes: 2\n",
    "scripts/train.sh": '\ufeff#!/bin/bash\r\ntorchrun \\\r\n  --nproc_per_node=2 t.py "$@"\r\n',
    "scripts/outer.sh": 'cd "$(dirname "$0")"\nsource outer.sh\nbash train.sh\n',
}


@pytest.mark.parametrize("run", TWO_EACH)
def test_a_literal_count_anywhere_sets_the_ranks_and_run_stays_as_typed(read, run):
    request = read(run, FILES)
    assert request.spec == JobSpec(run, ranks=2, launcher=Launcher.TORCHRUN, launcher_in_run=True)
    assert request.notices == ()
    assert read(run, FILES, gpus="A100").spec.gpus == GpuRequest.parse("A100:2")


@pytest.mark.parametrize(
    "run",
    [
        "cd src && horovodrun -np 4 python train.py",
        "horovodrun -np 4 --autotune --fusion-threshold-mb 32 --timeline-filename t ./t",
        "mpirun -np 4 -H a:2,b:2 python train.py",
        "mpirun -H a:2,b:2 -bind-to none -x NCCL_DEBUG=INFO -mca btl ^openib python train.py",
        "mpiexec -n 4 --allow-run-as-root ./train",
    ],
)
def test_a_count_of_all_ranks_sets_the_workers(read, run):
    expected = JobSpec(run, workers=(4, 4), launcher=Launcher.HOROVOD, launcher_in_run=True)
    assert (read(run).spec, read(run).notices) == (expected, ())
    assert read(run, nodes="2").spec == replace(expected, workers=None, nodes=2, ranks=2)
    assert read(run, gpus="4").spec == replace(expected, workers=None, gpus=GpuRequest(4))


@pytest.mark.parametrize(
    "run",
    [
        "torchrun --nproc_per_node=$N train.py",
        "torchrun --nproc_per_node gpu train.py",
        "torchrun --nproc_per_node=$(nvidia-smi -L | wc -l) train.py",
        "accelerate launch train.py",
        "deepspeed train.py",
        "deepspeed --num_gpus=-1 train.py",
        "torchrun $ARGS train.py",
        "cd a; horovodrun -np ${N:-4} ./train",
    ],
)
def test_a_count_that_cannot_be_told_is_said_unless_the_gpus_are_given(read, run):
    (notice,) = read(run).notices
    assert "cannot tell how many ranks" in notice
    assert read(run, gpus="2").notices == ()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("torchrun --nproc-per-node 4 t.py", "asks for 4 ranks, and the job for 2 GPUs"),
        ("cd a && horovodrun -np 8 ./t", "asks for 8 ranks, and the job for 2 GPUs"),
        ("horovodrun -np many ./t", "'many' is not a count"),
        ("horovodrun -np 2", "names no program"),
    ],
)
def test_what_cannot_be_meant_is_refused(read, command, message):
    with pytest.raises(BadInput, match=message):
        read(command, gpus="2")


def test_a_called_script_does_not_overrule_the_gpus_that_are_given(read):
    request = read("bash scripts/train.sh", FILES, gpus="1")
    assert request.spec.gpus == GpuRequest(1)
    assert "torchrun in scripts/train.sh asks for 2 ranks" in request.notices[0]


@pytest.mark.parametrize(
    "run",
    [
        "conda activate deepspeed",
        "uv pip install deepspeed",
        "command -v torchrun",
        "env A=1 python train.py --strategy deepspeed --devices 2",
        "conda run -n deepspeed python train.py",
        "echo torchrun x",
        "torchrunner x",
        "accelerate env",
        "mpirun --version",
        "# torchrun t\nls",
    ],
)
def test_other_commands_are_left_alone(read, run):
    assert read(run).spec == JobSpec(run)


def test_a_new_command_for_an_earlier_job_drops_what_its_launcher_asked(read):
    earlier = read("cd src && horovodrun -np 4 ./train").spec
    assert read("./evaluate", defaults=earlier).spec == JobSpec("./evaluate")
    assert read_job(None, {}, earlier).spec == earlier


@pytest.mark.parametrize(
    ("lines", "gpus", "nodes", "estimate"),
    [
        (["--gres=gpu:4", "--time=02:30:00"], 4, 1, 9000),
        (["--gres gpu:a100:2,tmp:10G  # two", "-t 90"], 2, 1, 5400),
        (["--gres=gpu", "--time=1-12"], 1, 1, 129600),
        (["--gres=gpu:2080:2"], 2, 1, None),
        (["--gres=gpu:2080ti", "--time=10:30"], 1, 1, 630),
        (["-N2 -G 8", "--time 2-00:30"], 4, 2, 174600),
        (["--gpus-per-node=v100:2", "--time=UNLIMITED"], 2, 1, None),
        (["--ntasks-per-node=4", "--gpus-per-task=1", "--time=0"], 4, 1, None),
        (["--gres=gpu:many:999", "--time=soon", "--nodes=0", "--comment='"], None, 1, None),
    ],
)
def test_sbatch_lines_give_defaults(read, lines, gpus, nodes, estimate):
    header = "".join(f"#SBATCH {line}\r\n" for line in lines)
    script = f"#!/bin/bash\r\n{header}##SBATCH --gres=gpu:7\r\npython t.py\r\n#SBATCH -N 9\r\n"
    spec = read("bash job.sbatch", {"job.sbatch": script}).spec
    assert (spec.gpus and spec.gpus.count, spec.nodes, spec.estimate) == (gpus, nodes, estimate)
    assert spec.time_limit is None


def test_sbatch_lines_yield_to_flags_and_launchers_and_are_reported(read):
    header = "#SBATCH --gres=gpu:4 --time=60 -J old --mem=900G\n"
    assert read(header + "python t.py").notices == (
        "from the #SBATCH lines of 'run': gpus 4, estimate 1h, name old",
        "these #SBATCH lines of 'run' are not used: --mem",
    )
    spec = read(header + "python t.py", gpus="1", estimate="5m", name="new").spec
    assert (spec.gpus.count, spec.estimate, spec.name, spec.memory) == (1, 300, "new", 0)
    spec = read(header + "torchrun --nproc 2 t.py").spec
    assert (spec.gpus, spec.ranks) == (None, 2)
    assert "sets gpus, in place of" in read(header + "torchrun --nproc 2 t.py").notices[1]
    assert read(header + "python t.py; torchrun --nproc 1 e.py").spec.gpus.count == 4


@pytest.mark.parametrize(
    ("run", "setup", "advice"),
    [
        ("python t.py", "python -m venv v && . v/bin/activate", "activate it in 'run' too"),
        ("python t.py", "conda activate x", "activate it in 'run' too"),
        ("source v/bin/activate; python t.py", "source v/bin/activate", None),
        ("v/bin/python t.py", "source ./v/bin/activate", None),
        ("bash", "true", "hybridrun shell"),
        ("cd src && /usr/bin/python3 -i", "true", "hybridrun shell"),
        ("python -m pdb t.py", "true", "hybridrun run -it"),
        ("cat commands | bash", "true", None),
        ("python <<END\nprint(1)\nEND", "true", None),
        ("PYTHONPATH=. python -m torch.distributed.launch t.py", "true", ":$PYTHONPATH"),
        (". v/bin/activate; export PYTHONPATH=.; torchrun t.py", "true", ":$PYTHONPATH"),
        ("export PYTHONPATH=.:$PYTHONPATH; v/bin/torchrun t.py", "true", None),
        ("export PYTHONPATH=.; torchrun t.py", "true", None),
        ("export PYTHONPATH=.; CUDA_VISIBLE_DEVICES=3 python t.py", "true", ":$PYTHONPATH"),
        ("srun python t.py", "true", "only under Slurm"),
    ],
)
def test_a_command_that_would_surprise_its_author_gets_a_notice(read, run, setup, advice):
    notices = read(run, setup=setup).notices
    assert [advice in notice for notice in notices] == ([True] if advice else [])


@pytest.mark.timeout(30)
@pytest.mark.parametrize("filler", ["a", "\n", " ", "$(", "<", "1", '"', "a=(", "(", "env "])
def test_a_script_of_the_largest_size_is_read_in_bounded_time(read, filler):
    script = "export PYTHONPATH=.\nhorovodrun -np 2 ./t\necho " + filler * (99_000 // len(filler))
    assert read(script, setup=script).spec.workers == (2, 2)


@pytest.mark.parametrize(
    ("run", "flags", "message"),
    [
        ("torchrun --nnodes 257 t.py", {}, "257 nodes, and the limit is 256"),
        ("torchrun --nproc-per-node 65 t.py", {"gpus": "A100"}, "65 GPUs .* the limit is 64"),
        ("horovodrun -np 4097 ./t", {}, "4,097 ranks, and the limit is 4,096"),
        ("horovodrun --min-np 4 --max-np 2 ./t", {}, "at least 4 ranks and at most 2"),
        ("t {resume_args}" * 99, {"resume_args": "a" * 2000}, "over 100,000 characters"),
        ("t {a}" * 99, {"sweep": {"a": "a" * 20_000}}, "over 1,000,000 characters"),
    ],
    ids=range(6),
)
def test_a_command_that_is_over_a_limit_is_refused_with_that_limit(read, run, flags, message):
    with pytest.raises(BadInput, match=message):
        read(run, **flags)


def test_the_user_is_told_when_scripts_are_too_long_to_be_read_to_their_end(read):
    job = read("sh a.sh; torchrun --nproc-per-node 2 t.py", {"a.sh": "a\n" * 10_001})
    assert job.spec.ranks == 2
    assert "10,000 commands, so we may have missed a launcher" in job.notices[0]
