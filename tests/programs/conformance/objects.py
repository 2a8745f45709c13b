"""mpi4py: pickled objects, buffers, and its own use of attributes and matched probes."""

import sys
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size


def show(*words):
    sys.stdout.write(f"{rank}: {' '.join(map(str, words))}\n")
    sys.stdout.flush()


# A set of strings pickles in the order of their hashes, which a restarted rank must repeat.
names = {f"{name}{rank}" for name in ("violin", "viola", "cello", "bass", "harp")}
show(sorted(world.sendrecv(names, right, source=left)))
show(world.allreduce([rank]), world.scan(str(rank)), world.alltoall([(rank, to) for to in range(size)]))
assert world.scatter(world.gather(rank * "x", root=size - 1), root=size - 1) == rank * "x"

sends = [world.isend(bytes([rank]) * 200_000 * tag, 0, tag) for tag in range(3)]
arrivals = []
for _ in range(3 * size if rank == 0 else 0):
    status = MPI.Status()
    received = world.recv(status=status)
    assert received == bytes([status.source]) * 200_000 * status.tag
    arrivals.append(status.source)
MPI.Request.waitall(sends)
assert world.bcast(arrivals).count(rank) == 3

values = array("d", range(rank, rank + 1000))
evens = MPI.DOUBLE.Create_vector(500, 1, 2).Commit()
world.Sendrecv_replace([values, 1, evens], right, source=left)
assert list(values[:4]) == [left, rank + 1, left + 2, rank + 3]
evens.Free()
world.Iallreduce(MPI.IN_PLACE, values).Wait()
show(sum(values))

grid = world.Create_cart([size], periods=[False])
show(grid.neighbor_allgather(rank))
grid.Free()

cells = array("d", [0, 0])
window = MPI.Win.Create(cells, cells.itemsize, comm=world)
window.Fence()
window.Accumulate(values[:1], right, 1)
window.Fence()
window.Free()
show(list(cells))

try:
    world.Send(values, size)
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_RANK
else:
    raise AssertionError("a send to no rank succeeded")
