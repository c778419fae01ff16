# Workstations only. Copy this to ~/.config/hybridrun/inventory.yaml, or into HYBRIDRUN_HOME.
machines:
  - host: localhost # needs no SSH
  - host: ws1 # a name that `ssh` accepts; log in by hand once, so that its key is known
    python: /opt/python3.12/bin/python3 # if its `python3` is older than 3.10
    workdir: /scratch/hybridrun # a local disk with room; the default is under /var/tmp
  - host: lab@ws2
    gpus: [1, 2, 3] # leave GPU 0 to the desktop
    hours: "mon-fri 19:00-08:00, sat-sun" # when nobody sits at it

datasets: # for `--data images=imagenet`
  imagenet: {path: /nas/imagenet, machines: [ws1]} # others get a copy; it never goes to the cloud
