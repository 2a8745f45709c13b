/* gathers allgather|allreduce|broadcast: four such calls of 1 MiB, on any number of ranks. Rank 1 dies after them. */
#define MAX_RANKS 256
#include "../stage.h"

#define COUNT (MIB / sizeof(int))

static void allgather(void) {
    int each = COUNT / size, *all = blank(COUNT), *mine = filled(each, rank);
    MPI_Allgather(mine, each, MPI_INT, all, each, MPI_INT, WORLD);
    for (int from = 0; from < size; from++) CHECK(holds(all + from * each, each, from));
}

static void allreduce(void) {
    int *values = filled(COUNT, 1);
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, WORLD);
    for (size_t at = 0; at < COUNT; at++) EQUAL(values[at], size * pattern(1, at));
}

static void broadcast(void) {
    int *values = rank == 2 ? filled(COUNT, 2) : blank(COUNT);
    MPI_Bcast(values, COUNT, MPI_INT, 2, WORLD);
    CHECK(holds(values, COUNT, 2));
}

int main(int argc, char **argv) {
    int played = 0;
    start_stage();
    for (int round = 0; round < 4; round++) {
        PLAY(allgather);
        PLAY(allreduce);
        PLAY(broadcast);
    }
    CHECK(played);
    if (rank == 1) die_in_life(0);
    return MPI_Finalize();
}
