# From this folder: hybridrun run horovod.yaml
name: digits-horovod
# image: hybridrun/ngc-horovod   # see containers/; without one, the machine's own Python is used
gpus: 2
launcher: horovod
run: python train_horovod.py
