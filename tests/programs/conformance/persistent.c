/* MPI 4's persistent collectives, partitioned messages, and MPI_Isendrecv. */
#include "../check.h"

#if MPI_VERSION >= 4

#define N 3
#define INTS(buffer) buffer, N, MPI_INT
#define ROOM (N * MAX_RANKS)

static int large, out[ROOM], in[ROOM], counts[MAX_RANKS], offsets[MAX_RANKS], byte_offsets[MAX_RANKS];
static MPI_Count wide_counts[MAX_RANKS];
static MPI_Aint wide_offsets[MAX_RANKS], wide_byte_offsets[MAX_RANKS];
static MPI_Datatype types[MAX_RANKS];

/* Each start, with new data, must give what the blocking call does. */
#define REPEATS(init, blocking)                                                                              \
    do {                                                                                                     \
        MPI_Request request;                                                                                 \
        int expected[ROOM];                                                                                  \
        init;                                                                                                \
        for (int round = 0; round < 2; round++) {                                                            \
            fill(out, ROOM, rank + round), fill(in, ROOM, 40 + rank), blocking, memcpy(expected, in, sizeof in); \
            fill(in, ROOM, 40 + rank), MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);           \
            CHECK(!memcmp(expected, in, sizeof in) && #blocking);                                            \
        }                                                                                                    \
        MPI_Request_free(&request);                                                                          \
    } while (0)
#define EVEN(call, ...) REPEATS(SIZED(call##_init, __VA_ARGS__, MPI_INFO_NULL, &request), call(__VA_ARGS__))
#define UNEVEN(call, ARGUMENTS)                                                                              \
    REPEATS(large ? call##_init_c(ARGUMENTS(wide_), MPI_INFO_NULL, &request) : call##_init(ARGUMENTS(), MPI_INFO_NULL, &request), \
            call(ARGUMENTS()))
#define SPREAD(w, buffer) buffer, w##counts, w##offsets, MPI_INT
#define GATHERV(w) INTS(out), SPREAD(w, in), 0, comm
#define SCATTERV(w) SPREAD(w, out), INTS(in), 0, comm
#define ALLGATHERV(w) INTS(out), SPREAD(w, in), comm
#define ALLTOALLV(w) SPREAD(w, out), SPREAD(w, in), comm
#define ALLTOALLW(w) out, w##counts, w##byte_offsets, types, in, w##counts, w##byte_offsets, types, comm
#define NEIGHBOR_ALLTOALLW(w) out, w##counts, wide_byte_offsets, types, in, w##counts, wide_byte_offsets, types, comm
#define REDUCE_SCATTER(w) out, in, w##counts, MPI_INT, MPI_SUM, comm

static void collectives(void) {
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &left, MPI_UNWEIGHTED, 1, &right, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    REPEATS(MPI_Barrier_init(comm, MPI_INFO_NULL, &request), MPI_Barrier(comm));
    for (large = 0; large < 2; large++) {
        EVEN(MPI_Bcast, INTS(in), size - 1, comm);
        EVEN(MPI_Gather, INTS(out), INTS(in), 0, comm);
        EVEN(MPI_Scatter, INTS(out), INTS(in), 0, comm);
        EVEN(MPI_Allgather, INTS(out), INTS(in), comm);
        EVEN(MPI_Alltoall, INTS(out), INTS(in), comm);
        EVEN(MPI_Neighbor_allgather, INTS(out), INTS(in), comm);
        EVEN(MPI_Neighbor_alltoall, INTS(out), INTS(in), comm);
        EVEN(MPI_Reduce, out, INTS(in), MPI_SUM, 0, comm);
        EVEN(MPI_Allreduce, MPI_IN_PLACE, INTS(in), MPI_MAX, comm);
        EVEN(MPI_Reduce_scatter_block, out, INTS(in), MPI_SUM, comm);
        EVEN(MPI_Scan, out, INTS(in), MPI_SUM, comm);
        EVEN(MPI_Exscan, out, INTS(in), MPI_SUM, comm);
        UNEVEN(MPI_Gatherv, GATHERV);
        UNEVEN(MPI_Scatterv, SCATTERV);
        UNEVEN(MPI_Allgatherv, ALLGATHERV);
        UNEVEN(MPI_Alltoallv, ALLTOALLV);
        UNEVEN(MPI_Alltoallw, ALLTOALLW);
        UNEVEN(MPI_Neighbor_allgatherv, ALLGATHERV);
        UNEVEN(MPI_Neighbor_alltoallv, ALLTOALLV);
        UNEVEN(MPI_Neighbor_alltoallw, NEIGHBOR_ALLTOALLW);
        UNEVEN(MPI_Reduce_scatter, REDUCE_SCATTER);
    }
    MPI_Comm_free(&comm);
}

/* The two sides cut the message differently, and a plain message with its tag does not match it. */
static void partitions(void) {
    int *sent = blank(6 * LARGE), *received = blank(6 * LARGE), plain, has_arrived;
    MPI_Request requests[2];
    MPI_Psend_init(sent, 6, LARGE, MPI_INT, right, 4, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(received, 2, 3 * LARGE, MPI_INT, left, 4, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 2; round++) {
        MPI_Startall(2, requests), fill(sent, 6 * LARGE, rank + round);
        MPI_Sendrecv(&rank, 1, MPI_INT, right, 4, &plain, 1, MPI_INT, left, 4, WORLD, MPI_STATUS_IGNORE);
        MPI_Pready(5, requests[0]), MPI_Pready_range(1, 2, requests[0]), MPI_Pready_list(3, (int[]){4, 0, 3}, requests[0]);
        do MPI_Parrived(requests[1], 0, &has_arrived);
        while (!has_arrived);
        CHECK(plain == left && holds(received, 3 * LARGE, left + round));
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(holds(received, 6 * LARGE, left + round));
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]), free(sent), free(received);
}

static void exchanges(void) {
    int *sent = filled(LARGE, rank), *received = blank(LARGE);
    MPI_Request request;
    MPI_Status status;
    for (large = 0; large < 2; large++) {
        SIZED(MPI_Isendrecv, sent, LARGE, MPI_INT, right, 1, received, LARGE, MPI_INT, left, 1, WORLD, &request);
        MPI_Wait(&request, &status);
        /* MPICH leaves the status empty. */
        CHECK(holds(received, LARGE, left) && (is_native() || (status.MPI_SOURCE == left && count_of(&status, MPI_INT) == LARGE)));
        SIZED(MPI_Isendrecv_replace, received, LARGE, MPI_INT, left, 2, right, 2, WORLD, &request);
        MPI_Wait(&request, &status);
        CHECK(holds(received, LARGE, rank));
    }
    free(sent), free(received);
}

#endif

int main(void) {
    start();
#if MPI_VERSION >= 4
    for (int i = 0; i < MAX_RANKS; i++) {
        wide_counts[i] = counts[i] = N, wide_offsets[i] = offsets[i] = N * (MAX_RANKS - 1 - i);
        wide_byte_offsets[i] = byte_offsets[i] = offsets[i] * sizeof(int), types[i] = MPI_INT;
    }
    RUN_UNLESS_NATIVE(1, collectives);
    RUN(partitions);
    RUN(exchanges);
#endif
    /* A drill needs messages to kill at. */
    for (int round = 0; round < 4; round++) passed("a round");
    return MPI_Finalize();
}
