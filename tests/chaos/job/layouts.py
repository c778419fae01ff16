"""How well-known frameworks lay out their saves, and how they find one to resume from.

Each layout is given `disk`, which writes and reads files in the real formats. `best` is the step
of the best model so far. Each can be started again in the same folder after any finished save.
"""

import json
import os
import re
import shutil
from pathlib import Path


def _number(path):
    return int(re.findall(r"\d+", path.name)[-1])


def _numbered(folder, pattern):
    return sorted(Path(folder).glob(pattern), key=_number)


class Layout:
    log = "history.csv"
    resume_args = None

    def __init__(self, disk, resume_from=None):
        self.disk, self.resume_from = disk, resume_from

    def rotate(self, step, best):
        """Delete what the save of this step has made obsolete."""


class Trainer(Layout):
    """The Hugging Face Trainer with save_total_limit=2 and load_best_model_at_end."""

    log = "out/runs/history.csv"

    def save(self, state, is_best):
        folder = Path(f"out/checkpoint-{state['step']}")
        self.disk.text(folder / "config.json", '{"model_type": "stand-in"}')
        self.disk.weights(folder / "model.safetensors", state)
        self.disk.small(folder / "training_args.bin", "transformers.TrainingArguments")
        self.disk.weights(folder / "optimizer.pt", state)
        self.disk.small(folder / "scheduler.pt", state)
        self.disk.small(folder / "rng_state.pth", state)
        facts = {"global_step": state["step"]}
        facts["best_model_checkpoint"] = f"out/checkpoint-{state['best']}"
        self.disk.text(folder / "trainer_state.json", json.dumps(facts))

    def rotate(self, step, best):
        for folder in _numbered("out", "checkpoint-*"):
            if _number(folder) not in (step, best):
                shutil.rmtree(folder)

    def load(self):
        if not (folders := _numbered("out", "checkpoint-*")):
            return None
        json.loads((folders[-1] / "trainer_state.json").read_text())
        names = "model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state.pth"
        return self.disk.read(*(folders[-1] / name for name in names))

    def load_best(self, best):
        return self.disk.read(f"out/checkpoint-{best}/model.safetensors")


class Lightning(Layout):
    """One callback keeps the best model, and another the newest, with save_last="link"."""

    log = "lightning_logs/version_0/metrics.csv"
    _FOLDER = Path("lightning_logs/version_0/checkpoints")

    def save(self, state, is_best):
        step, last = state["step"], self._FOLDER / "last.ckpt"
        if is_best:
            self.disk.weights(self._FOLDER / f"best-epoch={step}.ckpt", state)
        self.disk.weights(self._FOLDER / (name := f"epoch={step}-step={step}.ckpt"), state)
        last.unlink(missing_ok=True)
        last.symlink_to(name)

    def rotate(self, step, best):
        for pattern, kept in ("epoch=*", step), ("best-*", best):
            for path in _numbered(self._FOLDER, pattern):
                if _number(path) < kept:
                    path.unlink()

    def load(self):
        last = self._FOLDER / "last.ckpt"
        return self.disk.read(last) if last.is_symlink() else None

    def load_best(self, best):
        return self.disk.read(self._FOLDER / f"best-epoch={best}.ckpt")


class Accelerate(Layout):
    """`save_state` with total_limit=2, which no default pattern matches. It resumes when told."""

    log = "run/history.csv"
    resume_args = "--resume-from {checkpoint}"

    def save(self, state, is_best):
        folder = Path(f"run/checkpoints/checkpoint_{state['step']}")
        self.disk.weights(folder / "model.safetensors", state)
        self.disk.weights(folder / "optimizer.bin", state)
        self.disk.small(folder / "scheduler.bin", state)
        self.disk.small(folder / "random_states_0.pkl", state)
        if is_best:
            self.disk.weights("run/best/model.safetensors", state)

    def rotate(self, step, best):
        for folder in _numbered("run/checkpoints", "checkpoint_*"):
            if _number(folder) < step - 1:
                shutil.rmtree(folder)

    def load(self):
        if not self.resume_from:
            return None
        names = "model.safetensors", "optimizer.bin", "scheduler.bin", "random_states_0.pkl"
        return self.disk.read(*(Path(self.resume_from, name) for name in names))

    def load_best(self, best):
        return self.disk.read("run/best/model.safetensors")


class InPlace(Layout):
    """A Horovod or plain script that overwrites `ckpt.pt`, and names it in a pointer file."""

    def save(self, state, is_best):
        self.disk.weights("out/ckpt.pt", state)
        if is_best:
            self.disk.weights("out/best.pt", state)
        self.disk.text("out/latest", "ckpt.pt")

    def load(self):
        pointer = Path("out/latest")
        return self.disk.read(f"out/{pointer.read_text()}") if pointer.exists() else None

    def load_best(self, best):
        return self.disk.read("out/best.pt")


class Pair(Layout):
    """A model and its optimizer are overwritten in turn, and must be of one step."""

    def save(self, state, is_best):
        if is_best:
            self.disk.weights("checkpoints/best_model.pt", state)
        self.disk.weights("checkpoints/model.pt", state)
        self.disk.weights("checkpoints/optimizer.pt", state)

    def load(self):
        paths = Path("checkpoints/model.pt"), Path("checkpoints/optimizer.pt")
        return self.disk.read(*paths) if any(path.exists() for path in paths) else None

    def load_best(self, best):
        return self.disk.read("checkpoints/best_model.pt")


class Detectron(Layout):
    """Every save is kept, and `last_checkpoint` names the newest."""

    log = "output/history.csv"

    def save(self, state, is_best):
        name = f"model_{state['step']:07}.pth"
        self.disk.weights(f"output/{name}", state)
        self.disk.text("output/last_checkpoint", name)

    def load(self):
        pointer = Path("output/last_checkpoint")
        return self.disk.read(f"output/{pointer.read_text()}") if pointer.exists() else None

    def load_best(self, best):
        return self.disk.read(f"output/model_{best:07}.pth")


class Timm(Layout):
    """A save is renamed to `last.pth.tar`, and the best ones get hard links to it."""

    log = "output/train/summary.csv"
    _FOLDER = Path("output/train")

    def save(self, state, is_best):
        self.disk.weights(self._FOLDER / "tmp.pth.tar", state)
        last = (self._FOLDER / "tmp.pth.tar").replace(self._FOLDER / "last.pth.tar")
        for name in (f"checkpoint-{state['step']}.pth.tar", "model_best.pth.tar") * is_best:
            (self._FOLDER / name).unlink(missing_ok=True)
            os.link(last, self._FOLDER / name)

    def rotate(self, step, best):
        for path in _numbered(self._FOLDER, "checkpoint-*")[:-2]:
            path.unlink()

    def load(self):
        last = self._FOLDER / "last.pth.tar"
        return self.disk.read(last) if last.exists() else None

    def load_best(self, best):
        return self.disk.read(self._FOLDER / "model_best.pth.tar")


LAYOUTS = {layout.__name__: layout for layout in Layout.__subclasses__()}
