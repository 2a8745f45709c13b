/* The even ranks and the odd ones, as the two groups of an intercommunicator. */
#include "../check.h"

static MPI_Comm half, inter;
static int side, me, ours, theirs, nonblocking;

static int world_rank(int remote) { return 2 * remote + !side; }
static int sum_of_theirs(void) { return theirs * (theirs - 1) + theirs * !side; }

static void groups(void) {
    MPI_Group remote, all;
    int is_inter, first = 0, found;
    MPI_Comm_test_inter(inter, &is_inter), MPI_Comm_rank(inter, &me), MPI_Comm_size(inter, &ours);
    MPI_Comm_remote_size(inter, &theirs), MPI_Comm_remote_group(inter, &remote), MPI_Comm_group(WORLD, &all);
    MPI_Group_translate_ranks(remote, 1, &first, all, &found);
    CHECK(is_inter && me == rank / 2 && ours + theirs == size && found == !side);
    MPI_Group_free(&remote), MPI_Group_free(&all);
}

static void point_to_point(void) {
    MPI_Request requests[MAX_RANKS];
    MPI_Status status;
    for (int peer = 0; peer < theirs; peer++) MPI_Isend(&rank, 1, MPI_INT, peer, 3, inter, &requests[peer]);
    for (int peer = 0, value; peer < theirs; peer++) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 3, inter, &status);
        EQUAL(value, world_rank(status.MPI_SOURCE));
    }
    MPI_Waitall(theirs, requests, MPI_STATUSES_IGNORE);
}

static void rooted(int roots_side) {
    int root = side != roots_side ? theirs - 1 : me == ours - 1 ? MPI_ROOT : MPI_PROC_NULL;
    int *values = root == MPI_ROOT ? filled(LARGE, 5) : blank(LARGE), each[MAX_RANKS], value = UNTOUCHED;
    EITHER(MPI_Bcast, MPI_Ibcast, values, LARGE, MPI_INT, root, inter);
    CHECK(root == MPI_PROC_NULL ? values[0] == UNTOUCHED : holds(values, LARGE, 5));
    EITHER(MPI_Reduce, MPI_Ireduce, &rank, &value, 1, MPI_INT, MPI_SUM, root, inter);
    EQUAL(value, root == MPI_ROOT ? sum_of_theirs() : UNTOUCHED);
    EITHER(MPI_Gather, MPI_Igather, &rank, 1, MPI_INT, each, 1, MPI_INT, root, inter);
    for (int peer = 0; root == MPI_ROOT && peer < theirs; peer++) EQUAL(each[peer], world_rank(peer));
    EITHER(MPI_Scatter, MPI_Iscatter, each, 1, MPI_INT, &value, 1, MPI_INT, root, inter);
    if (side != roots_side) EQUAL(value, rank);
    free(values);
}

static void collectives(void) {
    for (nonblocking = 0; nonblocking < 2; nonblocking++) {
        int out[MAX_RANKS * MAX_RANKS], in[MAX_RANKS], value;
        rooted(0), rooted(1);
        EITHER(MPI_Barrier, MPI_Ibarrier, inter);
        EITHER(MPI_Allreduce, MPI_Iallreduce, &rank, &value, 1, MPI_INT, MPI_SUM, inter);
        EQUAL(value, sum_of_theirs());
        EITHER(MPI_Allgather, MPI_Iallgather, &rank, 1, MPI_INT, in, 1, MPI_INT, inter);
        for (int peer = 0; peer < theirs; peer++) EQUAL(in[peer], world_rank(peer)), out[peer] = 100 * rank + peer;
        EITHER(MPI_Alltoall, MPI_Ialltoall, out, 1, MPI_INT, in, 1, MPI_INT, inter);
        for (int peer = 0; peer < theirs; peer++) EQUAL(in[peer], 100 * world_rank(peer) + me);
        for (int i = 0; i < ours * theirs; i++) out[i] = i + rank;
        EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, theirs, MPI_INT, MPI_SUM, inter);
        for (int i = 0; i < theirs; i++) EQUAL(in[i], theirs * (me * theirs + i) + sum_of_theirs());
    }
}

static void derived(void) {
    MPI_Comm copy, merged, firsts;
    int relation, place, count, value;
    MPI_Comm_dup(inter, &copy), MPI_Comm_compare(inter, copy, &relation);
    EQUAL(relation, MPI_CONGRUENT);
    MPI_Intercomm_merge(copy, !side, &merged), MPI_Comm_rank(merged, &place);
    EQUAL(place, side ? me : theirs + me);
    MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, merged);
    EQUAL(value, size * (size - 1) / 2);
    MPI_Comm_split(inter, me == 0 ? 0 : MPI_UNDEFINED, 0, &firsts);
    EQUAL(firsts == MPI_COMM_NULL, me != 0);
    if (me == 0) {
        MPI_Comm_remote_size(firsts, &count), MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, firsts), MPI_Comm_free(&firsts);
        CHECK(count == 1 && value == !side);
    }
    MPI_Comm_free(&copy), MPI_Comm_free(&merged);
}

static void refusals(void) {
    int value;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(half, MPI_ERRORS_RETURN);
    FAILS(MPI_Scan(&rank, &value, 1, MPI_INT, MPI_SUM, inter), MPI_ERR_COMM);
    FAILS(MPI_Send(&rank, 1, MPI_INT, theirs, 0, inter), MPI_ERR_RANK);
    FAILS(MPI_Comm_remote_size(half, &value), MPI_ERR_COMM);
}

int main(void) {
    start();
    if (size == 1) return MPI_Finalize();
    side = rank % 2;
    MPI_Comm_split(WORLD, side, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, !side, 17, &inter);
    RUN(groups);
    RUN(point_to_point);
    RUN_UNLESS_NATIVE(!IS_OPEN_MPI, collectives);
    RUN(derived);
    RUN_UNLESS_NATIVE(1, refusals);
    MPI_Comm_free(&inter), MPI_Comm_free(&half);
    return MPI_Finalize();
}
