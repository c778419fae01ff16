"""The model and the dataset that the scripts in docs/recipes.md leave to the reader."""

import os
import time
from pathlib import Path

import torch

SAMPLES = 4000
STEPS_BEFORE_A_SAVE = 500

torch.manual_seed(0)
dataset = [{"number": number, "inputs": torch.randn(4)} for number in range(SAMPLES)]


class Model(torch.nn.Module):
    """Writes down the samples of each step, in a file for each attempt and process."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.steps = 0

    def forward(self, number, inputs):
        attempt = os.environ["HYBRIDRUN_ATTEMPT"]
        rank = os.environ.get("RANK") or os.environ.get("HOROVOD_RANK", "0")
        with Path(f"samples-{attempt}-{rank}.txt").open("a") as file:
            print(*number.tolist(), file=file)
        self.steps += 1
        if attempt == "1" and self.steps > STEPS_BEFORE_A_SAVE:
            time.sleep(0.5)  # The job must still be running when the rehearsal stops it.
        return {"loss": (self.layer(inputs) - inputs).square().mean()}


def plain_model():
    return Model()


def lightning_model():
    import lightning

    class LightningModel(Model, lightning.LightningModule):
        def training_step(self, batch):
            return self(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    return LightningModel()
