"""Notices for commands that would run, but not as their author expects."""

import posixpath
import re
from collections.abc import Iterator

from hybridrun.config.scripts import MOST_CALLS, MOST_READ, Reading
from hybridrun.model import launchers
from hybridrun.model.spec import JobSpec

_ACTIVATION = re.compile(r"\S{0,100}bin/activate\b|\b(?:conda|mamba|micromamba|source) activate\b")
_PROMPTS = re.compile(r"(?:ba|da|z|k|fi|t?c)?sh|i?python[\d.]*")


def notices(spec: JobSpec, reading: Reading) -> Iterator[str]:
    activation = _ACTIVATION.search(spec.setup or "")
    if activation and not _uses_environment(spec, reading, activation[0]):
        yield (
            "'setup' activates an environment, but 'run' has a shell of its own and will lack it; "
            "activate it in 'run' too, or give 'requirements: requirements.txt'"
        )
    if hidden := _hidden_from_us(spec, reading):
        yield (
            f"the script replaces PYTHONPATH, so we cannot {hidden}; "
            "end that value with :$PYTHONPATH"
        )
    if reading.is_over_limit:
        yield (
            f"the job's scripts come to over {MOST_READ:,} characters or {MOST_CALLS:,} commands, "
            "so we may have missed a launcher in them; give --gpus and --nodes if it needs them"
        )
    programs = {posixpath.basename(call.command.words[0]) for call in reading.calls}
    for program in sorted(programs & {"srun", "sbatch"}):
        advice = "leave it out" if program == "srun" else "run the script with bash"
        yield f"the job calls {program}, which works only under Slurm; {advice}"
    if not spec.interactive and _waits_for_a_person(spec, reading):
        yield (
            f"'{spec.run.strip()}' needs a terminal, and this job has none; "
            "use 'hybridrun shell', or 'hybridrun run -it'"
        )


def _hidden_from_us(spec: JobSpec, reading: Reading) -> str | None:
    """Without PYTHONPATH, only a launcher's bare name leads to us, and only on our PATH."""
    lines = "\n".join([spec.run, *reading.scripts.values()]).splitlines()
    lines = [line[:2000] for line in lines if not line.lstrip().startswith("#")]
    if not any("PYTHONPATH=" in line and line.count("PYTHONPATH") == 1 for line in lines):
        return None
    names = {call.words[0] for call in reading.calls if launchers.read(call.words)}
    is_activated = any("activate" in line and _ACTIVATION.search(line) for line in lines)
    if names and (is_activated or not names <= launchers.PROGRAMS.keys()):
        return "give its launcher this job's ports and GPUs"
    choices = [line for line in lines if "CUDA_VISIBLE_DEVICES=" in line]
    if not spec.has_image and choices and (not names or any("python" in line for line in choices)):
        return "keep its CUDA_VISIBLE_DEVICES to this job's GPUs"
    return None


def _uses_environment(spec: JobSpec, reading: Reading, activation: str) -> bool:
    texts = spec.run, *reading.scripts.values()
    folder = activation.removesuffix("activate").lstrip("./\"'")
    by_path = folder.endswith("bin/") and any(folder in text for text in texts)
    return by_path or any(
        _ACTIVATION.search(t) or re.search(r"(conda|mamba) run", t) for t in texts
    )


def _waits_for_a_person(spec: JobSpec, reading: Reading) -> bool:
    if not reading.calls or re.search(r"[<|]", spec.run):
        return False
    program, *arguments = [call for call in reading.calls if not call.is_nested][-1].words
    is_prompt = _PROMPTS.fullmatch(posixpath.basename(program))
    opens_prompt = set(arguments) <= {"-i", "-l", "-il", "--login"}
    return bool(is_prompt) and (opens_prompt or arguments[:2] == ["-m", "pdb"])
