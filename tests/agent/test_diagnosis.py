import shutil

import pytest

from hybridrun.agent.attempt.diagnosis import diagnose, is_disk_full
from hybridrun.agent.attempt.lines import Lines
from hybridrun.model.report import Lack
from hybridrun.model.spec import JobSpec


@pytest.mark.parametrize(
    ("status", "said", "named"),
    [
        (1, "torch.OutOfMemoryError: CUDA out of memory. Tried to", "out of GPU memory"),
        (1, "ModuleNotFoundError: No module named 'horovod'", "no Horovod"),
        (127, "python: command not found", "not on the PATH there"),
        (1, "OSError: [Errno 28] No space left on device", "a disk that it writes to was full"),
        (137, "", "most likely it ran out of memory"),
    ],
)
def test_a_common_failure_is_named(status, said, named):
    assert named in diagnose(JobSpec(""), status, said, False).text
    assert diagnose(JobSpec(""), 1, "ValueError", False) is None


@pytest.mark.parametrize(
    ("status", "said", "plain", "with_image"),
    [
        (1, "ModuleNotFoundError: No module named 'torch'", Lack.SOFTWARE, None),
        (1, "/usr/bin/python3: No module named pip", Lack.SOFTWARE, None),
        (1, "ModuleNotFoundError: No module named 'horovod'", Lack.SOFTWARE, None),
        (127, "python: command not found", Lack.SOFTWARE, None),
        (1, "error: externally-managed-environment", Lack.SOFTWARE, None),
        (1, "CUDA error: no kernel image is available", Lack.SUITABLE_GPU, Lack.SUITABLE_GPU),
        (1, "CUDA out of memory. Tried to allocate", Lack.SUITABLE_GPU, Lack.SUITABLE_GPU),
        (1, "ZeroDivisionError", None, None),
    ],
)
def test_what_an_image_lacks_is_never_blamed_on_the_machine(status, said, plain, with_image):
    found = (diagnose(JobSpec("", image=image), status, said, False) for image in (None, "ngc"))
    assert [diagnosis and diagnosis.lack for diagnosis in found] == [plain, with_image]


def test_a_secret_is_hidden_even_across_reads_and_lines():
    lines = Lines("", ["hunter2", "first line\nsecond line"])
    assert lines.feed(b"a hun", 0) + lines.feed(b"ter2\nsecond line\n", 0) == b"a ***\n***\n"


@pytest.mark.parametrize(
    ("said", "path"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'data/a.csv'", "data/"),
        ("No such file or directory: '/var/tmp/j/work/data'", "data/"),
        ("cat: ./.env: No such file or directory", ".env"),
        ("ModuleNotFoundError: No module named 'local_settings'", "local_settings.py"),
        ("the data was not found", None),
        ("ModuleNotFoundError: No module named 'data'", None),
        ("data: command not found", None),
        ("data/last.pt not found, starting afresh\nTraceback\nValueError", None),
        ("No such file or directory: '/mnt/data/a.csv'", None),
        ("No such file or directory: '.env.local'", None),
        ("reading data/a.csv\nValueError", None),
    ],
)
def test_a_path_that_was_left_out_is_named_only_if_the_job_missed_it(said, path):
    found = diagnose(
        JobSpec("", image="ngc"), 1, said, False, ["data/", ".env", "local_settings.py"]
    )
    assert (found and found.text.split()[4]) == path


@pytest.mark.parametrize("error", ["No module named 'timm'", "externally-managed-environment"])
def test_a_job_that_lacks_packages_is_pointed_to_requirements(error):
    assert "'requirements'" in diagnose(JobSpec("python train.py"), 1, error, False).text


def test_a_full_disk_is_known_by_the_error_or_by_the_room_that_is_left(tmp_path, monkeypatch):
    assert is_disk_full(tmp_path, "OSError: [Errno 28] No space left on device")
    assert not is_disk_full(tmp_path, "KeyError: 'model'")
    full = shutil.disk_usage(tmp_path)._replace(free=4096)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert is_disk_full(tmp_path, "")
