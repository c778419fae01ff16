"""A job's command: its launchers, its scripts, its #SBATCH lines and its placeholders."""

import pytest

from hybridrun.config import sbatch
from hybridrun.config.jobfile import MAX_TEXT, read_job
from hybridrun.config.scripts import MAX_SCRIPT
from hybridrun.model.errors import BadInput
from hybridrun.model.gpus import MAX_PER_NODE
from hybridrun.model.placeholders import Value, filled_in
from hybridrun.model.shell import with_resume_args
from hybridrun.model.spec import JobSpec, Submission
from hybridrun.model.units import MAX_DURATION
from hybridrun.scheduler.api.admission import _is_well_formed
from tests.fuzz.mutation import texts
from tests.fuzz.running import fuzz, survive

COMMANDS = [
    "torchrun --nnodes 1:3 --nproc_per_node=2 --max-restarts 3 train.py --lr 0.1  # go",
    "A=1 nohup python -u -m torch.distributed.launch --nnodes 2 --nproc_per_node 4 t.py | tee l",
    "horovodrun -np 4 --min-np 2 --max-np 8 -H a:2,b:2 --fusion-threshold-mb 8 python t.py; ls",
    "mpirun -x A=1 -mca btl self --map-by ppr:2:node -H a:2,b:2 ./train && echo done",
    "accelerate launch --config_file a.yaml --num_processes 4 --gpu_ids 0,1 train.py",
    "deepspeed --include a:0,1@b:0,1 train.py",
    'ARGS="--nproc_per_node 2"; cd "$(dirname "$0")"; eval torchrun $ARGS train.py',
    "bash -c 'conda run -n x torchrun --nproc-per-node 2 train.py' <<END\ntext\nEND\n",
    "bash -c 'python train.py'",
]
SHELL = (
    *"();|<>`=",
    *("$(", "${", "$((", "<<", "<<A\n", "$'", "\\\n", "eval ", "bash -c ", "cd ", " -- ", " : "),
    *("99", "999", "9999", "--nnodes ", "{x}", "{resume_args}"),
)
TEMPLATES = [
    "python t.py --a {x} \"{x}\" '{x}' $'{x}' ${A:-{x}} $(echo {x}) `echo {x}` > {x}",
    "bash -c 'eval \"echo {x}\"'; case a in a) trap 'echo {x}' 0;; esac",
    "cat <<-'A' | sh\n\techo {x} $B\n\tA\necho $((1 + 2)) {x}; [[ 1 -lt 2 ]]",
]
SBATCH = [
    "#!/bin/bash\n#SBATCH --gres=gpu:a100:4\n#SBATCH -N 2-4 -t 1-12:30\n#SBATCH -J 'a b'  # c\n",
    "#SBATCH --gpus-per-task 2 --ntasks=4 --nodes=2\n",
    "#SBATCH -G8\n",
    "#SBATCH --time=90\n",
]


def long(before, unit, after="", size=MAX_TEXT):
    return before + unit * ((size - len(before + after)) // len(unit)) + after


@pytest.fixture
def submit(tmp_path):
    def submit(run, **flags):
        spec = read_job(None, {"run": run, **flags}, JobSpec("", name="job"), tmp_path).spec
        assert _is_well_formed(Submission("key", spec, "a" * 64)), "the scheduler would refuse it"

    (tmp_path / "a.yaml").write_text("num_machines: 2\n")
    return submit


@pytest.mark.parametrize("flags", [{}, {"gpus": "A100", "nodes": "2"}], ids=["alone", "with flags"])
def test_a_command_gives_a_job_that_the_scheduler_takes_or_is_refused(submit, flags):
    fuzz(lambda run: submit(run, **flags), texts(COMMANDS, SHELL, MAX_TEXT), BadInput)


def test_a_script_that_the_command_calls_does_too(submit, tmp_path):
    def read(script):
        (tmp_path / "job.sh").write_text(script)
        submit("bash job.sh")

    scripts = [SBATCH[0] + command for command in COMMANDS] + ["torchrun --nnodes 999 t.py"]
    fuzz(read, texts(scripts, SHELL, MAX_SCRIPT), BadInput)


def test_the_worst_commands_are_read_within_bounds(submit, tmp_path):
    (tmp_path / "large.yaml").write_text(long("", "num_machines: 1\n", size=MAX_SCRIPT))
    for number in range(20):
        (tmp_path / f"{number}.sh").write_text(long("", "a;", size=MAX_SCRIPT))
    flags = "A='" + "-a " * 1300 + "';"
    cases = [
        long("torchrun ", "-m ", "t.py"),
        long("horovodrun ", "--log-level=a ", "t.py"),
        long("torchrun t.py", " ", ";"),
        long("", "env ", "torchrun t.py"),
        long("bash -", "c", "! a"),
        long('cd "$(dirname ', "0)", 'x"'),
        long("", "cd a;"),
        long(flags + "torchrun ", "$A "),
        long(flags, "eval $A;"),
        long("", "accelerate launch --config_file large.yaml t.py;"),
        "".join(f"sh {number}.sh;" for number in range(20)),
        long("", "./large.yaml;"),
    ]
    assert any(survive(submit, cases, BadInput))


def test_sbatch_lines_give_values_within_the_limits_or_none():
    def read(script):
        taken, notices = sbatch.defaults(script, "job.sh", ())
        assert 0 <= getattr(taken.get("gpus"), "count", 0) <= MAX_PER_NODE
        assert 0 < taken.get("nodes", 1) <= 256
        assert 0 < taken.get("estimate", 1) <= MAX_DURATION
        assert all(len(notice) < 1000 and notice.isprintable() for notice in notices)
        return bool(taken)

    fuzz(read, texts(SBATCH, ("=", "--", "\n#SBATCH ", "gpu:", "999"), MAX_SCRIPT))
    many = "".join(f"#SBATCH --a{number}\n" for number in range(5000))
    survive(read, [long("#SBATCH --", "a"), many])


def fill(script):
    filled = filled_in(script, {"x": Value("a;b c", "X")})
    assert "a;b c" not in filled, "the value became code"


def test_a_value_is_never_written_into_a_script_as_code():
    fuzz(fill, texts([*TEMPLATES, "echo $(({x}))"], SHELL, MAX_TEXT), BadInput)


def test_the_worst_scripts_are_filled_in_within_bounds():
    shells = range(60)
    nested = "".join(f"sh <<A{n}\n" for n in shells) + "echo {x}\n"
    nested += "".join(f"A{n}\n" for n in reversed(shells))
    cases = [
        nested,
        long("echo {x} ", "$("),
        long("echo {x} ", "${a[}"),
        long("echo {x} ", "[ "),
    ]
    survive(fill, cases, BadInput)


def test_resume_args_are_added_to_any_script_without_an_error():
    """The agent adds them long after the job was accepted, so it is too late to refuse."""

    def add(script):
        return "--resume last.pt" in with_resume_args(script, "--resume {checkpoint}", "last.pt")

    fuzz(add, texts([*COMMANDS, "# nothing"], SHELL, MAX_TEXT))
    survive(add, ["bash -c 'python", long("", "<<a "), long("python ", '"\\')])
