/* Passes large messages around a ring, and checks each, until the flag `stop` is raised. It has no checkpoint calls. */
#include "../stage.h"

enum { COUNT = 64 << 10, ROUNDS_TO_REPORT = 600 };

int main(void) {
    start_stage();
    int *out = blank(COUNT), *in = blank(COUNT), is_over = 0;
    for (int round = 0; !is_over; round++) {
        fill(out, COUNT, round * size + rank);
        MPI_Sendrecv(out, COUNT, MPI_INT, right, 0, in, COUNT, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, COUNT, round * size + left));
        if (rank == 0 && round == ROUNDS_TO_REPORT) raise_flag("busy");
        is_over = rank == 0 && !access("stop", F_OK);
        MPI_Bcast(&is_over, 1, MPI_INT, 0, WORLD);
    }
    return MPI_Finalize();
}
