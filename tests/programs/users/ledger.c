/* Each rank appends twenty sums to a file of its own, and then renames it. Halfway, rank 1 writes its id to the
 * file `process`, and all go on passing messages until the file `go` exists. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static void await_go(int rank) {
    if (rank == 1) {
        FILE *note = fopen("process", "w");
        fprintf(note, "%d\n", getpid());
        fclose(note);
    }
    for (int go = 0; !go; usleep(10000)) {
        if (rank == 1) go = access("go", F_OK) == 0;
        MPI_Bcast(&go, 1, MPI_INT, 1, MPI_COMM_WORLD);
    }
}

int main(void) {
    char draft[32], name[32];
    unsigned sum = 0;
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sprintf(draft, "results/draft-%d", rank);
    sprintf(name, "results/ledger-%d", rank);
    for (int step = 0; step < 20; step++) {
        sum += (rank + 1) * step;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
        FILE *ledger = fopen(draft, "a");
        fprintf(ledger, "%d %u\n", step, sum);
        fclose(ledger);
        if (rank == 0) printf("%u\n", sum);
        if (step == 10) await_go(rank);
    }
    MPI_Finalize();
    return rename(draft, name) != 0;
}
