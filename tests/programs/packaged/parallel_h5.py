"""The ranks fill the columns of datasets in one HDF5 file, through MPI-IO. The first then adds them all up."""
import h5py
import numpy as np
from mpi4py import MPI

comm, rows = MPI.COMM_WORLD, np.arange(1000)
with h5py.File("field.h5", "w", driver="mpio", comm=comm) as store:
    for step in range(200):
        columns = store.create_dataset(f"step{step}", shape=(len(rows), comm.size), dtype="i8")
        with columns.collective:
            columns[:, comm.rank] = rows * step + comm.rank
if comm.rank == 0:
    with h5py.File("field.h5", "r") as store:
        print("sum", sum(int(np.sum(store[name])) for name in store))
