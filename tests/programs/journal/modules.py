"""Files, chance and children through Python's standard library. The steps are those of case.h."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
first = world.rank == 0
told: list[object] = []


def steps() -> Iterator[int]:
    for step in range(50):
        yield step
        if step == 5 and "TRAFFIC" in os.environ:
            halo = bytearray(1 << 18)
            for _ in range(48):
                world.Bcast(halo, root=1)
                world.Barrier()
        world.Barrier()
        if step == 44 and first and "DIE" in os.environ and not os.path.exists("flags/died"):
            os.mkdir("flags/died")
            os.kill(os.getpid(), signal.SIGKILL)


def tell(*values: object) -> None:
    told.append(world.bcast(values))


def files() -> None:
    for step in steps():
        if first:
            with open("out", "a") as out:
                print(step, out.tell(), file=out)
            with open("draft", "x") as draft:
                draft.write(Path("out").read_text()[-20:])
            os.replace("draft", f"frame.{step % 7}")
            print(os.path.getsize("out"), sorted(map(str, Path().glob("frame.*"))), flush=True)


def trees() -> None:
    for step in steps():
        if first and step % 4 == 0:
            os.makedirs(f"work/{step}")
            shutil.copy2("out", f"work/{step}")
            shutil.copytree("work", "copy")
            shutil.rmtree("backup", ignore_errors=step == 0)
            shutil.move("copy", "backup")
            print(sum(len(names) for _, _, names in os.walk("backup")), flush=True)


def temporary_files() -> None:
    with tempfile.TemporaryFile() as kept, tempfile.TemporaryDirectory(dir=".") as folder:
        for step in steps():
            kept.write(b"%d\n" % step)
            kept.flush()
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
                print(step, file=draft)
            os.rename(draft.name, f"frame.{world.rank}.{step}")
            tell(draft.name)
        kept.seek(0)
        Path(f"kept.{world.rank}").write_bytes(kept.read())


def chance() -> None:
    for _ in steps():
        tell(random.random(), random.Random().random(), os.urandom(8), uuid.uuid4().int, os.getpid())


def addresses() -> None:
    for _ in steps():
        things = [object() for _ in range(20)]
        tell(id(things), [things.index(thing) for thing in set(things)])


def children() -> None:
    for step in steps():
        if first and step % 8 == 0:
            script = "cat >>runs; wc -l <runs; echo complaint >&2; exit 5"
            child = subprocess.run(script, shell=True, input="ran\n", capture_output=True, text=True)
            print(child.returncode, child.stdout.strip(), child.stderr.strip(), flush=True)
            subprocess.run(["sh", "-c", "echo checked | tee -a checks"], check=True)


def clocks_beside_a_busy_thread() -> None:
    """Waiting for the interpreter's lock reads the clock, as often as the threads happen to meet."""
    ended = threading.Event()

    def spin() -> None:
        while not ended.is_set():
            time.monotonic()

    sys.setswitchinterval(0.0005)
    threading.Thread(target=spin, daemon=True).start()
    for _ in steps():
        brief = threading.Thread(target=int)
        brief.start()
        brief.join()
        tell(time.time(), time.monotonic_ns(), time.perf_counter(), MPI.Wtime())
    ended.set()


try:
    globals()[sys.argv[1]]()
    assert world.bcast(told) == told, "rank 0 has other values than it told"
except Exception:
    # An ordinary exit would wait in MPI_Finalize for ranks that wait for this one.
    traceback.print_exc()
    os._exit(3)
if first:
    print("done")
