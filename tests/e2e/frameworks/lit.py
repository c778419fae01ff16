"""A tiny model under Lightning. Its first attempt hangs half way through the save of epoch 2."""

import hashlib
import io
import os
import time

import lightning
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

resume_from, hangs = os.environ.get("HYBRIDRUN_RESUME_FROM"), os.environ.get("HANG")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def training_step(self, batch):
        return (self.layer(batch) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class SlowDisk(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        if checkpoint["epoch"] == 2 and hangs and not resume_from:
            torch.save(checkpoint, whole := io.BytesIO())
            with open(path, "wb") as file:
                file.write(whole.getvalue()[: whole.tell() // 2])
            print("in the middle of a save", flush=True)
            time.sleep(600)
        super().save_checkpoint(checkpoint, path, storage_options)


lightning.seed_everything(0)
model, batches = Model(), torch.utils.data.DataLoader(torch.randn(80, 64), batch_size=8)
trainer = lightning.Trainer(
    accelerator="cpu", max_epochs=5, plugins=[SlowDisk()], enable_progress_bar=False
)
trainer.fit(model, batches, ckpt_path=resume_from)
print("weights", hashlib.sha256(model.layer.weight.detach().numpy().tobytes()).hexdigest())
