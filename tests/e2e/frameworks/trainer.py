"""A tiny model under the Hugging Face Trainer. Its first attempt hangs in the save of step 30."""

import hashlib
import os
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

real_save = torch.save


def save(state, path, **options):
    if "checkpoint-30" in str(path) and "optimizer" in str(path) and not resume_from and hangs:
        print("in the middle of a save", flush=True)
        time.sleep(600)
    real_save(state, path, **options)


torch.save = save
resume_from, hangs = os.environ.get("HYBRIDRUN_RESUME_FROM"), os.environ.get("HANG")
set_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (400, 8))]
arguments = TrainingArguments(
    "out", max_steps=40, save_steps=10, use_cpu=True, report_to=[], disable_tqdm=True
)
Trainer(model, arguments, train_dataset=rows).train(resume_from_checkpoint=resume_from)
weights = torch.nn.utils.parameters_to_vector(model.parameters())
print("weights", hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest())
