/* The collectives that only move data, blocking and not, in place and not. */
#include "../check.h"

static int nonblocking, in_place, count, root, me;
static MPI_Comm comm;
/* An int followed by a gap of one. */
static MPI_Datatype spaced;

/* The v and w forms get uneven counts, some of them zero, and blocks in reverse order. */
static int share(int first, int second) { return (first + second) % 3 == 1 ? 0 : count + first + second; }
static int block_size(void) { return count + 2 * size; }
static int place_of(int member) { return (size - 1 - member) * block_size(); }
static int *arena(void) { return blank(2 * size * block_size()); }

static void put(int *buffer, int at, int length, int seed) {
    for (int i = 0; i < length; i++) buffer[2 * (at + i)] = pattern(seed, i);
}

static void take(int *buffer, int at, int length, int seed) {
    for (int i = 0; i < length; i++) {
        EQUAL(buffer[2 * (at + i)], pattern(seed, i));
        buffer[2 * (at + i)] = UNTOUCHED;
    }
}

/* Everything expected has been taken, so nothing may be left. */
static void release(int *buffer) {
    for (int i = 0; i <= 2 * size * block_size(); i++) EQUAL(buffer[i], UNTOUCHED);
    free(buffer);
}

static void lay_out(int varying, int other, int *counts, int *places) {
    for (int i = 0; i < size; i++) {
        counts[i] = varying ? share(i, other) : count;
        places[i] = varying ? place_of(i) : i * count;
    }
}

static void broadcast(void) {
    int *buffer = arena();
    if (me == root) fill(buffer, count, root);
    EITHER(MPI_Bcast, MPI_Ibcast, buffer, count, me == root ? MPI_INT : spaced, root, comm);
    if (me == root) CHECK(holds(buffer, count, root)), free(buffer);
    else take(buffer, 0, count, root), release(buffer);
}

static void gather(int varying, int to_all) {
    int counts[MAX_RANKS], places[MAX_RANKS], receives = to_all || me == root, *in = arena();
    lay_out(varying, 0, counts, places);
    int *mine = filled(counts[me], me), kept = in_place && receives;
    if (kept) put(in, places[me], counts[me], me);
    /* Arguments that the standard ignores are given as nonsense. */
    void *out = kept ? MPI_IN_PLACE : mine, *target = receives ? in : NULL;
    int sent = kept ? 0 : counts[me];
    MPI_Datatype from = kept ? MPI_DATATYPE_NULL : MPI_INT, to = receives ? spaced : MPI_DATATYPE_NULL;
    if (to_all && varying) EITHER(MPI_Allgatherv, MPI_Iallgatherv, out, sent, from, in, counts, places, to, comm);
    else if (to_all) EITHER(MPI_Allgather, MPI_Iallgather, out, sent, from, in, count, to, comm);
    else if (!varying) EITHER(MPI_Gather, MPI_Igather, out, sent, from, target, count, to, root, comm);
    else
        EITHER(MPI_Gatherv, MPI_Igatherv, out, sent, from, target, receives ? counts : NULL,
               receives ? places : NULL, to, root, comm);
    for (int i = 0; receives && i < size; i++) take(in, places[i], counts[i], i);
    release(in), free(mine);
}

static void scatter(int varying) {
    int counts[MAX_RANKS], places[MAX_RANKS], sends = me == root, kept = in_place && sends, *out = arena();
    lay_out(varying, 0, counts, places);
    for (int i = 0; i < size; i++) put(out, places[i], counts[i], i);
    int *mine = blank(counts[me]);
    void *in = kept ? MPI_IN_PLACE : mine, *source = sends ? out : NULL;
    /* MPICH 3.4 looks at the type on every rank. */
    MPI_Datatype from = sends || is_native() ? spaced : MPI_DATATYPE_NULL, to = kept ? MPI_DATATYPE_NULL : MPI_INT;
    if (!varying) EITHER(MPI_Scatter, MPI_Iscatter, source, count, from, in, count, to, root, comm);
    else
        EITHER(MPI_Scatterv, MPI_Iscatterv, source, sends ? counts : NULL, sends ? places : NULL, from, in,
               counts[me], to, root, comm);
    CHECK((kept || holds(mine, counts[me], me)) && mine[counts[me]] == UNTOUCHED);
    for (int i = 0; i < size; i++) take(out, places[i], counts[i], i);
    release(out), free(mine);
}

static void all_to_all(char form) {
    int counts[MAX_RANKS], places[MAX_RANKS], out_offsets[MAX_RANKS], in_offsets[MAX_RANKS];
    int *packed = arena(), *in = arena();
    MPI_Datatype from[MAX_RANKS], to[MAX_RANKS];
    lay_out(form != ' ', me, counts, places);
    for (int i = 0; i < size; i++) {
        if (in_place) put(in, places[i], counts[i], me * size + i);
        else fill(packed + places[i], counts[i], me * size + i);
        out_offsets[i] = places[i] * sizeof(int), in_offsets[i] = 2 * out_offsets[i];
        from[i] = MPI_INT, to[i] = spaced;
    }
    void *out = in_place ? MPI_IN_PLACE : packed;
    const int *sent = in_place ? NULL : counts;
    if (form == ' ') EITHER(MPI_Alltoall, MPI_Ialltoall, out, count, MPI_INT, in, count, spaced, comm);
    if (form == 'v')
        EITHER(MPI_Alltoallv, MPI_Ialltoallv, out, sent, in_place ? NULL : places, MPI_INT, in, counts, places,
               spaced, comm);
    if (form == 'w')
        EITHER(MPI_Alltoallw, MPI_Ialltoallw, out, sent, out_offsets, from, in, counts, in_offsets, to, comm);
    for (int i = 0; i < size; i++) take(in, places[i], counts[i], i * size + me);
    release(in), free(packed);
}

/* The last rank to enter has sent a message first, which must then be there. */
static void barrier(void) {
    int late = size - 1, matched = 0;
    MPI_Request request;
    if (me == 0) MPI_Irecv(&matched, 1, MPI_INT, late, 0, comm, &request);
    if (me == late) MPI_Ssend(&size, 1, MPI_INT, 0, 0, comm);
    EITHER(MPI_Barrier, MPI_Ibarrier, comm);
    if (me == 0) {
        MPI_Cancel(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EQUAL(matched, size);
    }
}

int main(void) {
    const int counts[] = {0, 3, LARGE / 8};
    start();
    MPI_Comm_split(WORLD, 0, -rank, &comm);
    MPI_Comm_rank(comm, &me);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    for (int trial = 0; trial < 4 * LENGTH(counts); trial++) {
        nonblocking = trial % 2, in_place = trial / 2 % 2, count = counts[trial / 4], root = trial % size;
        broadcast();
        for (int varying = 0; varying < 2; varying++) gather(varying, 0), gather(varying, 1), scatter(varying);
        all_to_all(' '), all_to_all('v'), all_to_all('w');
        barrier();
        show("%d ints, non-blocking %d, in place %d: passed", count, nonblocking, in_place);
    }
    MPI_Type_free(&spaced);
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}
