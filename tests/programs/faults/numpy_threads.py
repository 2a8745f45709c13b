"""A ring whose steps use OpenBLAS's threads and one of Python's. It is slow until "hurry" exists."""

import queue
import threading
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
asked, answered = queue.Queue(), queue.Queue()


def serve():
    while (matrix := asked.get()) is not None:
        answered.put(matrix @ matrix.T % 1009)


server = threading.Thread(target=serve)
server.start()
# Whole numbers, so that no sum depends on its order.
values = (np.arange(200 * 200.0).reshape(200, 200) + world.rank) % 1009
with Path(f"sums-{world.rank}").open("w") as sums:
    for step in range(600):
        asked.put(values)
        world.Sendrecv(answered.get() + step % 7, (world.rank + 1) % world.size, recvbuf=values)
        print(f"{world.rank} {step} {values.sum()}\n", end="", flush=True)
        print(step, values.sum(), file=sums)
        time.sleep(0 if Path("hurry").exists() else 0.3)
asked.put(None)
server.join()
