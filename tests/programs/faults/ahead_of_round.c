/* Rank 0 sends to rank 2 ahead of a barrier's second round, which sends there too, while its agent is stopped. Its node is
 * lost once rank 2 has that. Its successor finds the first round over, and could give that round the message's number. */
#include "../stage.h"

int main(void) {
    MPI_Request barrier;
    int value = 0;
    start_stage();
    MPI_Barrier(WORLD), MPI_Barrier(WORLD);
    if (rank > 0) raise_flag(rank == 1 ? "outside-1" : "outside-2");
    if (rank == 0 && life == 0) await_flag("outside-1"), await_flag("outside-2"), stop_the_agent();
    if (rank == 2) {
        MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        printf("received %d\n", value);
    }
    MPI_Ibarrier(WORLD, &barrier);
    if (rank == 2) raise_flag("entered");
    if (rank == 1) MPI_Send(&(int){7}, 1, MPI_INT, 0, 0, WORLD);
    if (rank == 0) {
        MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&value, 1, MPI_INT, 2, 0, WORLD);
        while (life == 0) outside(SYS_pause, 0, 0, 0);
    }
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
