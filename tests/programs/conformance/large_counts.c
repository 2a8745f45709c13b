/* MPI 4's forms with large counts. With an argument, a message of more than 2^31 elements is sent too. */
#include "../check.h"

#if MPI_VERSION >= 4 || defined(DALSEGNO_MPI)

#define N 5
#define HUGE_COUNT ((MPI_Count)5 << 30)

static int out[N * MAX_RANKS], in[N * MAX_RANKS];
static MPI_Count counts[MAX_RANKS];
static MPI_Aint offsets[MAX_RANKS], byte_offsets[MAX_RANKS];
static MPI_Datatype types[MAX_RANKS];

/* Shows what has arrived, which both MPIs must agree on, and clears it. */
static void digest(const char *what) {
    uint64_t sum = 0;
    for (int i = 0; i < LENGTH(in); i++) sum = mix(sum + in[i]), in[i] = 0;
    show("%s gave %llx", what, (unsigned long long)sum);
}

static void arrives(MPI_Request *requests, int count) {
    MPI_Status statuses[2];
    MPI_Count found;
    MPI_Waitall(count, requests, statuses);
    MPI_Get_count_c(statuses, MPI_INT, &found);
    CHECK(found == N && holds(in, N, left));
    MPI_Get_elements_c(statuses, MPI_INT, &found);
    EQUAL(found, N);
    memset(in, 0, sizeof in);
}

static void point_to_point(void) {
    typedef int Send(const void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm);
    typedef int Start(const void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    Send *sends[] = {MPI_Send_c, MPI_Ssend_c, MPI_Bsend_c, MPI_Rsend_c};
    Start *starts[] = {MPI_Isend_c, MPI_Issend_c, MPI_Ibsend_c, MPI_Irsend_c};
    Start *inits[] = {MPI_Send_init_c, MPI_Ssend_init_c, MPI_Bsend_init_c, MPI_Rsend_init_c};
    static char room[8192];
    MPI_Request requests[2];
    MPI_Buffer_attach_c(room, sizeof room);
    for (int mode = 0; mode < 4; mode++) {
        MPI_Irecv_c(in, N, MPI_INT, left, 0, WORLD, requests), MPI_Barrier(WORLD);
        sends[mode](out, N, MPI_INT, right, 0, WORLD), arrives(requests, 1);
        MPI_Irecv_c(in, N, MPI_INT, left, 0, WORLD, requests), MPI_Barrier(WORLD);
        starts[mode](out, N, MPI_INT, right, 0, WORLD, &requests[1]), arrives(requests, 2);
        MPI_Recv_init_c(in, N, MPI_INT, left, 0, WORLD, requests), MPI_Start(requests), MPI_Barrier(WORLD);
        inits[mode](out, N, MPI_INT, right, 0, WORLD, &requests[1]), MPI_Start(&requests[1]), arrives(requests, 2);
        MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    }
    MPI_Message message;
    for (int tag = 1; tag <= 3; tag++) MPI_Bsend_c(out, N, MPI_INT, right, tag, WORLD);
    MPI_Recv_c(in, N, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE), digest("Recv");
    MPI_Mprobe(left, 2, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv_c(in, N, MPI_INT, &message, MPI_STATUS_IGNORE), digest("Mrecv");
    MPI_Mprobe(left, 3, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv_c(in, N, MPI_INT, &message, requests), arrives(requests, 1);
    MPI_Sendrecv_c(out, N, MPI_INT, right, 4, in, N, MPI_INT, left, 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace_c(in, N, MPI_INT, left, 5, right, 5, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, N, rank));
    void *detached;
    MPI_Count bytes;
    MPI_Buffer_detach_c(&detached, &bytes);
    CHECK(detached == room && bytes == sizeof room);
}

/* Makes a collective call in both forms. */
#define BOTH(blocking, immediate, ...)                          \
    for (int nonblocking = 0; nonblocking < 2; nonblocking++) { \
        EITHER(blocking, immediate, __VA_ARGS__);               \
        digest(#blocking);                                      \
    }

static void collectives(void) {
    if (rank == 0) fill(in, N, 9);
    BOTH(MPI_Bcast_c, MPI_Ibcast_c, in, N, MPI_INT, 0, WORLD)
    BOTH(MPI_Gather_c, MPI_Igather_c, out, N, MPI_INT, in, N, MPI_INT, 0, WORLD)
    BOTH(MPI_Gatherv_c, MPI_Igatherv_c, out, 3, MPI_INT, in, counts, offsets, MPI_INT, 0, WORLD)
    BOTH(MPI_Scatter_c, MPI_Iscatter_c, out, N, MPI_INT, in, N, MPI_INT, 0, WORLD)
    BOTH(MPI_Scatterv_c, MPI_Iscatterv_c, out, counts, offsets, MPI_INT, in, 3, MPI_INT, 0, WORLD)
    BOTH(MPI_Allgather_c, MPI_Iallgather_c, out, N, MPI_INT, in, N, MPI_INT, WORLD)
    BOTH(MPI_Allgatherv_c, MPI_Iallgatherv_c, out, 3, MPI_INT, in, counts, offsets, MPI_INT, WORLD)
    BOTH(MPI_Alltoall_c, MPI_Ialltoall_c, out, N, MPI_INT, in, N, MPI_INT, WORLD)
    BOTH(MPI_Alltoallv_c, MPI_Ialltoallv_c, out, counts, offsets, MPI_INT, in, counts, offsets, MPI_INT, WORLD)
    BOTH(MPI_Alltoallw_c, MPI_Ialltoallw_c, out, counts, byte_offsets, types, in, counts, byte_offsets, types, WORLD)
    BOTH(MPI_Reduce_c, MPI_Ireduce_c, out, in, N, MPI_INT, MPI_BXOR, 0, WORLD)
    BOTH(MPI_Allreduce_c, MPI_Iallreduce_c, out, in, N, MPI_INT, MPI_BXOR, WORLD)
    BOTH(MPI_Scan_c, MPI_Iscan_c, out, in, N, MPI_INT, MPI_BXOR, WORLD)
    BOTH(MPI_Exscan_c, MPI_Iexscan_c, out, rank ? in : (int[N]){0}, N, MPI_INT, MPI_BXOR, WORLD)
    BOTH(MPI_Reduce_scatter_c, MPI_Ireduce_scatter_c, out, in, counts, MPI_INT, MPI_BXOR, WORLD)
    BOTH(MPI_Reduce_scatter_block_c, MPI_Ireduce_scatter_block_c, out, in, N, MPI_INT, MPI_BXOR, WORLD)
}

static void neighbours(void) {
    MPI_Comm line;
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
    BOTH(MPI_Neighbor_allgather_c, MPI_Ineighbor_allgather_c, out, N, MPI_INT, in, N, MPI_INT, line)
    BOTH(MPI_Neighbor_allgatherv_c, MPI_Ineighbor_allgatherv_c, out, 3, MPI_INT, in, counts, offsets, MPI_INT, line)
    BOTH(MPI_Neighbor_alltoall_c, MPI_Ineighbor_alltoall_c, out, N, MPI_INT, in, N, MPI_INT, line)
    BOTH(MPI_Neighbor_alltoallv_c, MPI_Ineighbor_alltoallv_c, out, counts, offsets, MPI_INT, in, counts, offsets,
         MPI_INT, line)
    BOTH(MPI_Neighbor_alltoallw_c, MPI_Ineighbor_alltoallw_c, out, counts, byte_offsets, types, in, counts,
         byte_offsets, types, line)
    MPI_Comm_free(&line);
}

static void subtract(void *lower, void *higher, MPI_Count *count, MPI_Datatype *type) {
    CHECK(*count == N && *type == MPI_INT);
    for (int i = 0; i < N; i++) ((int *)higher)[i] -= ((int *)lower)[i];
}

static void operations_and_packing(void) {
    MPI_Op op;
    MPI_Op_create_c(subtract, 0, &op);
    MPI_Reduce_local_c(out, in, N, MPI_INT, op), digest("Reduce_local");
    MPI_Op_free(&op);

    char packed[64];
    MPI_Count bytes, end = 0, at = 0;
    MPI_Pack_size_c(HUGE_COUNT, MPI_INT, WORLD, &bytes), EQUAL(bytes, 4 * HUGE_COUNT);
    MPI_Pack_external_size_c("external32", N, MPI_INT, &bytes), EQUAL(bytes, 4 * N);
    MPI_Pack_c(out, N, MPI_INT, packed, sizeof packed, &end, WORLD);
    MPI_Pack_external_c("external32", out + N, N, MPI_INT, packed, sizeof packed, &end);
    MPI_Unpack_c(packed, end, &at, in, N, MPI_INT, WORLD);
    MPI_Unpack_external_c("external32", packed, end, &at, in + N, N, MPI_INT);
    CHECK(at == 8 * N && holds(in, 2 * N, rank));
}

static void describe(MPI_Datatype type) {
    MPI_Count bytes, bounds[4], lens[4], large[16];
    MPI_Datatype parts[2];
    int combiner, integers[16];
    MPI_Type_size_c(type, &bytes);
    MPI_Type_get_extent_c(type, &bounds[0], &bounds[1]), MPI_Type_get_true_extent_c(type, &bounds[2], &bounds[3]);
    MPI_Type_get_envelope_c(type, &lens[0], &lens[1], &lens[2], &lens[3], &combiner);
    MPI_Type_get_contents_c(type, lens[0], 0, lens[2], lens[3], integers, NULL, large, parts);
    uint64_t sum = 0;
    for (int i = 0; i < lens[0]; i++) sum = mix(sum + integers[i]);
    for (int i = 0; i < lens[2]; i++) sum = mix(sum + large[i]);
    show("combiner %d: %ld bytes, bounds %ld %ld %ld %ld, lengths %ld %ld %ld %ld, contents %llx", combiner, (long)bytes,
         (long)bounds[0], (long)bounds[1], (long)bounds[2], (long)bounds[3], (long)lens[0], (long)lens[1], (long)lens[2],
         (long)lens[3], (unsigned long long)sum);
    MPI_Type_free(&type);
}

static void datatypes(void) {
    MPI_Datatype type;
    MPI_Count lens[] = {2, HUGE_COUNT}, at[] = {8, 2 * HUGE_COUNT}, sizes[] = {4, 4 * HUGE_COUNT}, starts[] = {1, 7};
    MPI_Type_contiguous_c(HUGE_COUNT, MPI_INT, &type), describe(type);
    MPI_Type_vector_c(2, HUGE_COUNT, 2 * HUGE_COUNT, MPI_INT, &type), describe(type);
    MPI_Type_create_hvector_c(2, 3, HUGE_COUNT, MPI_INT, &type), describe(type);
    MPI_Type_indexed_c(2, lens, at, MPI_INT, &type), describe(type);
    MPI_Type_create_hindexed_c(2, lens, at, MPI_INT, &type), describe(type);
    MPI_Type_create_indexed_block_c(2, 3, at, MPI_INT, &type), describe(type);
    MPI_Type_create_hindexed_block_c(2, 3, at, MPI_INT, &type), describe(type);
    MPI_Type_create_struct_c(2, lens, at, (MPI_Datatype[]){MPI_SHORT, MPI_INT}, &type), describe(type);
    MPI_Type_create_resized_c(MPI_INT, -HUGE_COUNT, 3 * HUGE_COUNT, &type), describe(type);
    MPI_Type_create_subarray_c(2, sizes, lens, starts, MPI_ORDER_C, MPI_INT, &type), describe(type);
    MPI_Type_create_darray_c(2, 1, 1, (MPI_Count[]){100}, (int[]){MPI_DISTRIBUTE_BLOCK}, (int[]){MPI_DISTRIBUTE_DFLT_DARG},
                             (int[]){2}, MPI_ORDER_C, MPI_INT, &type);
    describe(type);
}

static void more_than_an_int_counts(void) {
    MPI_Count len = ((MPI_Count)1 << 31) + 5, found;
    MPI_Status status;
    char *bytes = (char *)calloc(len, 1);
    CHECK(bytes && size > 1);
    if (rank == 0) bytes[len - 1] = 7, MPI_Send_c(bytes, len, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) {
        MPI_Recv_c(bytes, len, MPI_BYTE, 0, 0, WORLD, &status), MPI_Get_count_c(&status, MPI_BYTE, &found);
        CHECK(found == len && bytes[len - 1] == 7 && count_of(&status, MPI_BYTE) == MPI_UNDEFINED);
    }
    free(bytes);
}

int main(int argc, char **argv) {
    start();
    fill(out, LENGTH(out), rank);
    for (int i = 0; i < MAX_RANKS; i++) counts[i] = 3, offsets[i] = N * i, byte_offsets[i] = 4 * N * i, types[i] = MPI_INT;
    RUN(point_to_point);
    RUN(collectives);
    RUN(neighbours);
    RUN(operations_and_packing);
    RUN(datatypes);
    if (argc > 1) RUN(more_than_an_int_counts);
    return MPI_Finalize();
}

#else
int main(void) {
    start();
    /* A drill needs messages to kill at. */
    for (int round = 0; round < 4; round++) passed("a round");
    return MPI_Finalize();
}
#endif
