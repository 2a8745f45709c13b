/* Rank 1 is sent 25 MiB, and is then blocked until the file "go" exists: blocked CALL
 *
 * Rank 0 goes on calling meanwhile. What rank 1 finds in the end depends on how the call came out. */
#include "../outside.h"

#include <mpi.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) !strcmp(argv[1], name)

enum { MESSAGES = 200, WORDS = 32768 };

int main(int argc, char **argv) {
    int rank, sum = 0, values[2] = {0, 0}, which = -1, *words = calloc(WORDS, sizeof *words);
    MPI_Request requests[2];
    MPI_Status status = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    note_real_id(rank ? "starts-1" : "starts-0");
    for (int message = 0; message < MESSAGES; message++) {
        words[message] += message;
        MPI_Bcast(words, WORDS, MPI_INT, 0, WORLD);
        sum += words[message];
    }
    if (rank) raise_flag("blocked");
    while (!rank && !is_raised("go")) MPI_Sendrecv(&sum, 1, MPI_INT, 0, 9, words, 1, MPI_INT, 0, 9, WORLD, &status), usleep(2000);

    if (IS("collective")) {
        MPI_Allreduce(&sum, values, 1, MPI_INT, MPI_SUM, WORLD);
    } else if (IS("background")) {
        MPI_Iallreduce(&sum, values, 1, MPI_INT, MPI_SUM, WORLD, &requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    } else if (IS("synchronous")) {
        rank ? MPI_Ssend(&sum, 1, MPI_INT, 0, 0, WORLD) : MPI_Recv(values, 1, MPI_INT, 1, 0, WORLD, &status);
    } else if (!rank && !IS("finalize")) {
        MPI_Send(&sum, 1, MPI_INT, 1, 1, WORLD);
        MPI_Send(&rank, 1, MPI_INT, 1, 0, WORLD);
    } else if (IS("any")) {
        for (int tag = 0; tag < 2; tag++) MPI_Irecv(&values[tag], 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, &requests[tag]);
        MPI_Waitany(2, requests, &which, &status);
        MPI_Wait(&requests[1 - which], &status);
        status.MPI_TAG = 0;
    } else if (!IS("finalize")) {
        if (IS("probe")) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        MPI_Recv(&values[1], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        MPI_Recv(&values[0], 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    /* The history that a restored call meets has its outcome. */
    if (rank && !IS("finalize")) {
        MPI_Send(&which, 1, MPI_INT, 0, 5, WORLD);
        if (is_raised("die-after") && !is_raised("died")) raise_flag("died"), outside(SYS_kill, outside(SYS_getpid, 0, 0, 0), 9, 0);
    } else if (!IS("finalize")) {
        MPI_Recv(&which, 1, MPI_INT, 1, 5, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    if (rank) printf("%d %d %d %d\n", sum, values[0], values[1], status.MPI_TAG);
}
