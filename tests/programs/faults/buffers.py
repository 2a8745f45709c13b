"""Output that sits in Python's buffers at a checkpoint, and the package's refusals."""

import os
import signal

import dalsegno
from mpi4py import MPI

print("start-up")
dalsegno.protect_file("history")
state = dalsegno.restore(None)
with open("history", "a") as history, open("unprotected", "a") as unprotected:
    if state is None:
        request = MPI.COMM_SELF.irecv()
        try:
            dalsegno.checkpoint("too soon")
        except dalsegno.Error as error:
            assert "pending" in str(error)
        else:
            raise AssertionError("a checkpoint with a pending request succeeded")
        MPI.COMM_SELF.send(None, 0)
        request.wait()
        print("before the checkpoint")
        print("kept", file=history)
        print("kept", file=unprotected)
        dalsegno.checkpoint({"label": 7, "word": "segno", "grid": [1] * 9})
        print("lost", file=history, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    print(state["label"], state["word"], sum(state["grid"]))
    print("added", file=history)
