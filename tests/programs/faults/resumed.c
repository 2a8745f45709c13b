/* A ring that waits for the file "go" in its step 5. The last rank appends each step to a protected file.
 * The arguments are the steps between checkpoints, and the bytes that start-up broadcasts. */
#include "../outside.h"

#include <dalsegno.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, restored, step = 0, interval = atoi(argv[1]), bytes = atoi(argv[2]);
    char *table = calloc(1, bytes + 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Bcast(table, bytes, MPI_CHAR, 0, MPI_COMM_WORLD);
    dalsegno_protect(0, &step, sizeof step);
    if (rank == size - 1) dalsegno_protect_file("steps");
    if (dalsegno_restore(&restored)) return 1;
    FILE *steps = fopen(rank == size - 1 ? "steps" : "/dev/null", "a");
    while (step < 9) {
        MPI_Sendrecv_replace(table, bytes, MPI_CHAR, (rank + 1) % size, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        fprintf(steps, "%d", ++step);
        fflush(steps);
        if (step == 5 && rank == size - 1) note_real_id("waiters");
        if (step == 5) await_flag("go");
        if (step % interval == 0) dalsegno_checkpoint();
    }
    return MPI_Finalize();
}
