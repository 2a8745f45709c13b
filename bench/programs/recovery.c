/* recovery none|rank|job NOTES: a stencil on a ring, with a checkpoint a third of the way through. At two
 * thirds the last rank kills itself, or its agent and so the whole job. Each incarnation of the last rank
 * appends the times of its stages to the file NOTES, and each rank the processor time that it took to get
 * past that step. */
#include "bench.h"

#include <signal.h>

enum { CELLS = 1 << 17, HALO = 1 << 13, STEPS = 6000 };

static double cells[CELLS + 2 * HALO];
static FILE *notes;

static void note_value(const char *name, double seconds) {
    require(fprintf(notes, "%s %.6f\n", name, seconds) > 0 && !fflush(notes), "cannot write");
}

static void note(const char *stage) {
    if (rank == size - 1) note_value(stage, now());
}

static double processor_time(void) { return seconds_on(CLOCK_PROCESS_CPUTIME_ID); }

static void step_once(void) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Sendrecv(cells + HALO, HALO, MPI_DOUBLE, left, 0, cells + HALO + CELLS, HALO, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(cells + CELLS, HALO, MPI_DOUBLE, right, 1, cells, HALO, MPI_DOUBLE, left, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int at = HALO; at < HALO + CELLS; at++) cells[at] = (cells[at] + cells[at + 1] + cells[at + HALO]) / 3;
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    require(argc == 3 && (notes = fopen(argv[2], "a")), "usage: recovery none|rank|job NOTES");
    int step = 0, restored;
    for (int at = 0; at < CELLS; at++) cells[HALO + at] = (at + rank) % 7;
    require(!dalsegno_protect(0, &step, sizeof step) && !dalsegno_protect(1, cells, sizeof cells) &&
                !dalsegno_restore(&restored),
            "cannot restore");
    require(restored || rank < size - 1 || ftell(notes) == 0, "the job has not gone back to its checkpoint");
    note(restored ? "restored" : "started");
    double spent_before = 0;
    while (step < STEPS) {
        step_once();
        if (++step == STEPS / 3) {
            require(dalsegno_checkpoint() == 0, "cannot take a checkpoint");
            note("saved");
        } else if (step == STEPS / 3 * 2) {
            note(restored ? "replayed" : "reached");
            if (!restored && rank == size - 1 && strcmp(argv[1], "none")) {
                kill(strcmp(argv[1], "job") ? getpid() : getppid(), SIGKILL);
                pause();
            }
            if (!restored) spent_before = processor_time();
        } else if (step == STEPS / 3 * 2 + 1) {
            note_value("spent", processor_time() - spent_before);
        }
    }
    if (rank == 0) printf("result %.17g\n", cells[HALO]);
    return MPI_Finalize();
}
