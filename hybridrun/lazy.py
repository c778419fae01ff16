"""The lock to hold for an import that is put off until it is needed, once there are threads.

Python locks each module, not the import as a whole. Two threads that enter one package by
different doors, as paramiko and boto3 enter `importlib.resources`, each wait for the other, and
Python ends that by failing one of the imports.
"""

import threading

one_at_a_time = threading.RLock()
