name: digits-elastic
workers: 2..4
launcher: horovod
run: python train_elastic.py
