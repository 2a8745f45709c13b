/* Non-blocking collectives: several at once, and while their rank is blocked in another call. */
#include "../check.h"

static void check_sums(const int *sums, int count) {
    for (int i = 0; i < count; i++) {
        int expected = 0;
        for (int member = 0; member < size; member++) expected += pattern(member, i);
        EQUAL(sums[i], expected);
    }
}

/* The last rank finishes the collective before it lets the others out of another call. */
static void while_blocked_elsewhere(void) {
    enum { RECEIVE, PROBE, SYNCHRONOUS_SEND, POLL, BARRIER, WAYS };
    int *out = filled(LARGE / 4, rank), *sums = blank(LARGE / 4), last = size - 1;
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    for (int way = RECEIVE; way < WAYS; way++) {
        MPI_Request requests[2];
        MPI_Iallreduce(out, sums, LARGE / 4, MPI_INT, MPI_SUM, WORLD, &requests[0]);
        MPI_Ibarrier(WORLD, &requests[1]);
        if (rank == last) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (way == BARRIER) {
            MPI_Barrier(other);
        } else if (rank == last) {
            for (int peer = 0; peer < last; peer++) {
                if (way == SYNCHRONOUS_SEND) MPI_Recv(NULL, 0, MPI_INT, peer, 0, other, MPI_STATUS_IGNORE);
                else MPI_Send(NULL, 0, MPI_INT, peer, 0, other);
            }
        } else if (way == SYNCHRONOUS_SEND) {
            MPI_Ssend(NULL, 0, MPI_INT, last, 0, other);
        } else {
            for (int found = way != POLL; !found;) MPI_Iprobe(last, 0, other, &found, MPI_STATUS_IGNORE);
            if (way == PROBE) MPI_Probe(MPI_ANY_SOURCE, 0, other, MPI_STATUS_IGNORE);
            MPI_Recv(NULL, 0, MPI_INT, last, 0, other, MPI_STATUS_IGNORE);
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        check_sums(sums, LARGE / 4);
    }
    MPI_Comm_free(&other);
    free(out), free(sums);
}

static void many_at_once_in_any_order(void) {
    enum { MANY = 24, COUNT = 3000 };
    int *out = filled(COUNT, rank), *buffers[MANY], index, done, sum;
    uint64_t history = 0;
    MPI_Request requests[MANY];
    for (int i = 0; i < MANY; i++) {
        buffers[i] = filled(COUNT, rank + i);
        if (i % 2) MPI_Ibcast(buffers[i], COUNT, MPI_INT, i % size, WORLD, &requests[i]);
        else MPI_Iallreduce(out, buffers[i], COUNT, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    EQUAL(sum, size * (size - 1) / 2);
    MPI_Wait(&requests[MANY - 1 - rank], MPI_STATUS_IGNORE);
    for (int left_over = MANY - 1; left_over > 0; left_over -= done) {
        done = 1;
        if (rank % 2) MPI_Waitany(MANY, requests, &index, MPI_STATUS_IGNORE);
        else MPI_Testany(MANY, requests, &index, &done, MPI_STATUS_IGNORE);
        history = mix(history + index);
    }
    for (int i = 0; i < MANY; i++) {
        if (i % 2) CHECK(holds(buffers[i], COUNT, i % size + i));
        else check_sums(buffers[i], COUNT);
        free(buffers[i]);
    }
    /* A replay that completes them otherwise diverges here. */
    MPI_Allreduce(MPI_IN_PLACE, &history, 1, MPI_UINT64_T, MPI_BXOR, WORLD);
    free(out);
}

static void add(void *in, void *sums, int *length, MPI_Datatype *type) {
    for (int i = 0; i < 2 * *length; i++) ((int *)sums)[i] += ((int *)in)[i];
}

static void different_orders_on_different_communicators(void) {
    int *out = filled(2, rank), sums[2][2];
    MPI_Comm comms[2];
    MPI_Request requests[2];
    MPI_Datatype pair;
    MPI_Op op;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Op_create(add, 1, &op);
    for (int i = 0; i < 2; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = rank; i < rank + 2; i++) MPI_Iallreduce(out, sums[i % 2], 1, pair, op, comms[i % 2], &requests[i % 2]);
    /* What a pending collective uses may be freed. */
    MPI_Op_free(&op), MPI_Type_free(&pair), MPI_Comm_free(&comms[0]), MPI_Comm_free(&comms[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    check_sums(sums[0], 2), check_sums(sums[1], 2);
    free(out);
}

/* The usual sparse exchange: receive until a barrier says that every send has been matched. */
static void sparse_exchange(void) {
    for (int round = 0; round < 4; round++) {
        MPI_Request sends[MAX_RANKS], barrier = MPI_REQUEST_NULL;
        int sent = 0, received = 0, expected = 0, done = 0;
        for (int peer = 0; peer < size; peer++) {
            if (pattern(rank, peer + round) % 2) MPI_Issend(&rank, 1, MPI_INT, peer, round, WORLD, &sends[sent++]);
            if (pattern(peer, rank + round) % 2) expected |= 1 << peer;
        }
        while (!done) {
            MPI_Status status;
            int flag, from;
            MPI_Iprobe(MPI_ANY_SOURCE, round, WORLD, &flag, &status);
            if (flag) MPI_Recv(&from, 1, MPI_INT, status.MPI_SOURCE, round, WORLD, &status), received += 1 << from;
            if (barrier != MPI_REQUEST_NULL) {
                MPI_Test(&barrier, &done, MPI_STATUS_IGNORE);
            } else {
                MPI_Testall(sent, sends, &flag, MPI_STATUSES_IGNORE);
                if (flag) MPI_Ibarrier(WORLD, &barrier);
            }
        }
        EQUAL(received, expected);
    }
}

/* Starting one waits for nobody. */
static void starting_is_local(void) {
    MPI_Request requests[2];
    MPI_Comm copy;
    int done;
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_idup(WORLD, &copy, &requests[0]);
    MPI_Ibarrier(WORLD, &requests[1]);
    if (right > 0) {
        MPI_Test(&requests[1], &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        MPI_Send(NULL, 0, MPI_INT, right, 0, WORLD);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
}

int main(void) {
    start();
    RUN(while_blocked_elsewhere);
    RUN(many_at_once_in_any_order);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI, different_orders_on_different_communicators);
    RUN(sparse_exchange);
    RUN(starting_is_local);
    return MPI_Finalize();
}
