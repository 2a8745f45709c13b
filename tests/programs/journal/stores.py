"""Rank 0 keeps results in SQLite or HDF5: stores.py STORE ROUNDS. The test opens each round."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
ROUNDS = int(sys.argv[2])


def await_round(number: int) -> None:
    Path(f"flags/reached-{number}-{world.rank}").touch()
    opened = f"flags/open-{number}"
    while not os.access(opened, os.F_OK):
        time.sleep(0.0002)


def steps() -> Iterator[int]:
    """Large messages now and then bring snapshots."""
    halo = bytearray(1 << 18)
    for number in range(ROUNDS):
        await_round(number)
        for _ in range(48 if number % 10 == 9 else 0):
            world.Bcast(halo, root=1)
            world.Barrier()
        for step in range(6 * number, 6 * number + 6):
            yield world.allreduce(step) // world.size
    await_round(ROUNDS)


def sqlite() -> None:
    import sqlite3

    database = sqlite3.connect("results.db")
    database.execute("create table steps (step integer primary key, note text, before integer)")
    for step in steps():
        with database:
            (before,) = database.execute("select total(length(note)) from steps").fetchone()
            database.execute("insert into steps values (?, ?, ?)", (step, "x" * (step * 37 % 3000), before))
            database.execute("update steps set note = note || ? where step % 17 = ?", (step, step % 17))
            database.execute("delete from steps where step = ? and step % 3 = 0", (step - 20,))
            if step % 11 == 0:
                database.rollback()
        if step % 100 == 99:
            database.execute("vacuum")
    assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    print(database.execute("select count(*), total(length(note)), total(before) from steps").fetchone())
    database.close()


def hdf5() -> None:
    import h5py

    file = h5py.File("results.h5", "x")
    file.create_dataset("series", (0,), "i8", maxshape=(None,), chunks=(16,))
    for step in steps():
        series = file["series"]
        series.resize((step + 1,))
        series[step] = step + series[: step + 1].sum() % 1000
        file[f"group{step % 7}/step{step}"] = list(range(step + 1))
        file.attrs["last"] = step
        if step % 5 == 4:
            del file[f"group{(step - 3) % 7}/step{step - 3}"]
        file.flush()
        if step % 20 == 19:
            file.close()
            file = h5py.File("results.h5", "r+")
    file.close()
    with h5py.File("results.h5") as file:
        print(file["series"][:].sum(), [len(file[name]) for name in file])


try:
    if world.rank == 0:
        globals()[sys.argv[1]]()
    else:
        list(steps())
except Exception:
    # An ordinary exit would wait in MPI_Finalize for ranks that wait for this one.
    traceback.print_exc()
    os._exit(3)
