"""Rank 0 writes an HDF5 file while snapshots are taken, closes it, and opens it again. Nothing is killed."""

import h5py
import numpy as np
from mpi4py import MPI

world, mine, sums = MPI.COMM_WORLD, np.ones(1 << 15), np.empty(1 << 15)
file = h5py.File("steps.h5", "w") if world.rank == 0 else None
for step in range(150):
    world.Allreduce(mine, sums)
    if file is not None:
        file[f"step{step}"] = sums[:4]
if file is not None:
    file.close()
    print(len(h5py.File("steps.h5")))
