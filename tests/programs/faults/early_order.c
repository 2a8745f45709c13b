/* Rank 0 stores into its window, and says so by way of its neighbour while its agent is stopped. Rank 2 then puts another value
 * there, and the node is lost. That order is waiting when rank 0 starts again, and must not come before the store. */
#include "../stage.h"

int main(void) {
    volatile int *value;
    MPI_Win window;
    start_stage();
    MPI_Win_allocate(sizeof *value, 1, MPI_INFO_NULL, WORLD, &value, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Barrier(WORLD), MPI_Barrier(WORLD);
    if (rank > 0) raise_flag((const char *[]){"", "outside-1", "outside-2", "outside-3"}[rank]);
    if (rank == 0 && life == 0) await_flag("outside-1"), await_flag("outside-2"), await_flag("outside-3"), stop_the_agent();
    if (rank == 0) usleep(life ? 300000 : 0), *value = 1;
    if (rank == 1 || rank == 2) MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank < 2) MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, WORLD);
    if (rank == 0 && life == 0) outside(SYS_kill, outside(SYS_getpid, 0, 0, 0), SIGSTOP, 0);
    if (rank == 2) raise_flag("received"), await_flag("go"), MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    if (rank == 0) EQUAL(*value, 2);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
