# From this folder: hybridrun run ddp.yaml
name: digits-ddp
# image: nvcr.io/nvidia/pytorch:25.02-py3   # without one, the machine's own Python is used
gpus: 2
launcher: torchrun
run: python train_ddp.py
