import pytest

from hybridrun.model.shell import training_commands, with_resume_args


@pytest.mark.parametrize(
    "script",
    [
        "python main.py --lr 0.1@",
        "python main.py@  # the run; really\n",
        "cd src && A='x y' python main.py@ 2>&1 | tee log",
        "python main.py@ > log",
        "python main.py \\\n  --name 'a; b' --id $(date | cut -c1)@\necho done",
        "pip install -r requirements.txt\npython main.py@",
        "python prepare.py && python train.py@ && python evaluate.py --split train",
        'python main.py@\n[ "$RANK" = 0 ] || exit 0\ncp a b',
        "if [ -e x ]; then sh run.sh@; fi",
        "python main.py@ <<EOF\nother --command\nEOF\n",
        "echo arguments:@",
        "python train.py@ && python plot_training.py",
        "python main.py@; aws s3 sync out s3://bucket",
        "bash -c 'cd src && python main.py@ | tee log'",
    ],
)
def test_resume_args_go_after_the_last_argument_of_the_training_command(script):
    plain = script.replace("@", "")
    resumed = with_resume_args(plain, "--resume {checkpoint}", "/job/last.pt")
    assert resumed == script.replace("@", " --resume /job/last.pt")
    assert with_resume_args(plain, "--resume {checkpoint}", None) == plain


@pytest.mark.parametrize("placeholder", ["{resume_args}", "'{resume_args}'"])
def test_a_placeholder_chooses_the_place(placeholder):
    script = f"python a.py {placeholder}; python b.py"
    assert with_resume_args(script, "--resume", "x") == "python a.py --resume; python b.py"
    assert with_resume_args(script, "--resume", None) == "python a.py ; python b.py"


def test_where_several_commands_could_be_meant_all_are_known():
    found = training_commands("python a.py; mkdir x; python b.py")
    assert [command.words for command in found] == [["python", "a.py"], ["python", "b.py"]]


def test_a_script_whose_quote_is_never_closed_is_left_for_the_shell_to_refuse():
    assert with_resume_args("bash -c 'train", "--resume", "last.pt") == "bash -c 'train --resume"
