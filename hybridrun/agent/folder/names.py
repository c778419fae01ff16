"""What the name of a file among the checkpoints says about it.

Names only decide when to take a resume point and which path to offer the job. They never decide
what is kept.
"""

import posixpath
import re

_STEP = "step|epoch|iter|iteration|update|round"


def is_unfinished(path: str) -> bool:
    suffix = r"(\.(part|partial|incomplete|new)|[._-](tmp|temp)(-\d+)?)$"
    return bool(re.search(suffix, path) or re.search(r"(^|/)tmp-[^/]*$", path))


def is_hidden(path: str) -> bool:
    return path.startswith(".") or "/." in path


def is_log(path: str) -> bool:
    pattern = r"tfevents|\.(log|out|err|csv|tsv|jsonl)$|(^|[^a-z])logs?(\.txt)?$|^metrics\.json$"
    return _name_has(pattern, path)


def is_in_log_folder(path: str) -> bool:
    return _has(r"(^|/)(runs|(\w+_)?logs?|wandb|tb|tensorboard)/", path)


def is_detail(path: str) -> bool:
    """Tell whether the file is of a kind that describes a checkpoint, rather than holding one."""
    return _has(r"\.(txt|json|ya?ml|toml|md|html|py|sh)$", path) or is_picture(path)


def is_picture(path: str) -> bool:
    return _has(r"\.(png|jpe?g|svg|pdf)$", path)


def is_settings(path: str) -> bool:
    return _name_has("args|config|hparams|readme|tokenizer|vocab", path)


def is_auxiliary(path: str) -> bool:
    """Tell whether the file goes with a model's, and is not the one to offer in its place."""
    training_state = "optim|sched|scaler|rng|random|(^|[^a-z])(ema|opt)([^a-z]|$)"
    export = r"\.(onnx|tflite|gguf|engine|trt|mlmodel)$"
    return is_settings(path) or _name_has(training_state, path) or _has(export, path)


def is_best(path: str) -> bool:
    return "best" in path.lower()


def is_best_folder(path: str) -> bool:
    """Tell whether a folder is for the best model, and not for a run such as `best_settings`."""
    kind = "(model|ckpt|checkpoint|weights)s?"
    return _name_has(rf"^(best([_-]?{kind})?|{kind}[_-]?best)$", path)


def is_last(path: str) -> bool:
    return _name_has("(^|[^a-z])(last|latest)([^a-z]|$)", path)


def suggests_checkpoint(path: str) -> bool:
    return _has("ckpt|chkpt|checkpoint|snapshot|last|latest|step|epoch|iter", path)


def suggests_weights(path: str) -> bool:
    return _has(r"\.(pt|pth|pth\.tar|ckpt|safetensors)$", path)


def suggests_pointer(path: str) -> bool:
    return _name_has("last|latest|newest|current|best|checkpoint", path)


def suggests_state(path: str) -> bool:
    return suggests_checkpoint(path) or _has("model|weights|state", path)


def suggests_by_product(path: str) -> bool:
    return _has("pred|feat|embed|cache|sample|logit|activation", path)


def is_saved_on_signal(path: str) -> bool:
    return _name_has("interrupt|preempt|sigterm|emergency|exception|hpc_ckpt", path)


def is_save_folder(name: str) -> bool:
    """Tell whether a folder's name, such as `step_100`, shows that it holds one save."""
    pattern = rf"(?i)\d+|.*({_STEP}|ckpt|chkpt|checkpoint|save)s?[-_=.]?\d+.*"
    return bool(re.fullmatch(pattern, name))


def steps_in(path: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(rf"(?i)(?:{_STEP})s?[-_=.]?(\d+)", path)))


def words_in(text: str) -> set[str]:
    """Return all that could be the name of a file or folder in this text."""
    return set(re.split(r"""[\s/"',:]+""", text))


def is_named(path: str, words: set[str]) -> bool:
    name = posixpath.basename(path)
    return name in words or name.partition(".")[0] in words - {""}


def _has(pattern: str, path: str) -> bool:
    return bool(re.search(f"(?i){pattern}", path))


def _name_has(pattern: str, path: str) -> bool:
    return _has(pattern, posixpath.basename(path))
