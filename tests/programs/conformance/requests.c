/* Completing, cancelling and freeing requests; persistent and generalized ones. */
#include "../check.h"

enum { MESSAGES = 6 };
typedef enum { WAIT_ANY, TEST_ANY, WAIT_SOME, TEST_SOME } Way;

static void check_empty(const MPI_Status *status) {
    int cancelled;
    MPI_Test_cancelled(status, &cancelled);
    CHECK(status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG && !cancelled);
    EQUAL(count_of(status, MPI_INT), 0);
}

/* Returns how many completed, or MPI_UNDEFINED if none is active. */
static int complete(Way way, int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done = 1;
    switch (way) {
    case WAIT_ANY: MPI_Waitany(count, requests, indices, statuses); break;
    case TEST_ANY: MPI_Testany(count, requests, indices, &done, statuses); break;
    case WAIT_SOME: MPI_Waitsome(count, requests, &done, indices, statuses); return done;
    case TEST_SOME: MPI_Testsome(count, requests, &done, indices, statuses); return done;
    }
    if (!done) EQUAL(*indices, MPI_UNDEFINED);
    return done && *indices == MPI_UNDEFINED ? MPI_UNDEFINED : done;
}

/* What timing decided is sent on, so a replay that changes it diverges. */
static void publish(uint64_t history) {
    MPI_Sendrecv_replace(&history, 1, MPI_UINT64_T, right, 99, left, 99, WORLD, MPI_STATUS_IGNORE);
}

static void any_and_some(void) {
    for (Way way = WAIT_ANY; way <= TEST_SOME; way++) {
        MPI_Request requests[2 * MESSAGES + 1], *sends = requests + MESSAGES + 1;
        MPI_Status statuses[LENGTH(requests)];
        int *in[MESSAGES], *out[MESSAGES], indices[LENGTH(requests)], completed = 0, done;
        uint64_t history = 0;
        requests[MESSAGES] = MPI_REQUEST_NULL;
        for (int i = 0; i < MESSAGES; i++) {
            int count = i % 3 ? 1 : LARGE / 2, up = i % 2;
            MPI_Irecv(in[i] = blank(count), count, MPI_INT, up ? left : right, i, WORLD, &requests[i]);
            MPI_Issend(out[i] = filled(count, i), count, MPI_INT, up ? right : left, i, WORLD, &sends[i]);
        }
        while ((done = complete(way, LENGTH(requests), requests, indices, statuses)) != MPI_UNDEFINED) {
            history = mix(history + done);
            for (int k = 0; k < done; k++, completed++) {
                int i = indices[k];
                CHECK(requests[i] == MPI_REQUEST_NULL);
                if (i < MESSAGES) CHECK(statuses[k].MPI_TAG == i && holds(in[i], i % 3 ? 1 : LARGE / 2, i));
                history = mix(history + i);
            }
        }
        EQUAL(completed, 2 * MESSAGES);
        publish(history);
        for (int i = 0; i < MESSAGES; i++) free(in[i]), free(out[i]);
    }
}

static void test_all_is_all_or_nothing(void) {
    int in[2], done = 0;
    uint64_t misses = 0;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < 2; i++) MPI_Irecv(&in[i], 1, MPI_INT, left, i, WORLD, &requests[i]);
    MPI_Send(&rank, 1, MPI_INT, right, 0, WORLD);
    for (; !done; misses++) MPI_Request_get_status(requests[0], &done, statuses);
    CHECK(statuses[0].MPI_SOURCE == left && in[0] == left);
    MPI_Testall(2, requests, &done, statuses);
    CHECK(!done && requests[0] != MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, right, 1, WORLD);
    for (; !done; misses++) MPI_Testall(2, requests, &done, statuses);
    for (int i = 0; i < 2; i++) CHECK(requests[i] == MPI_REQUEST_NULL && statuses[i].MPI_TAG == i && in[i] == left);
    publish(misses);
}

static void null_and_inactive_requests(void) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    int value, done, indices[2];
    MPI_Recv_init(&value, 1, MPI_INT, left, 0, WORLD, &requests[1]);
    for (int i = 0; i < 2; i++) {
        memset(statuses, 1, sizeof statuses);
        MPI_Wait(&requests[i], &statuses[0]);
        MPI_Test(&requests[i], &done, &statuses[1]);
        CHECK(done);
        check_empty(&statuses[0]), check_empty(&statuses[1]);
    }
    memset(statuses, 1, sizeof statuses);
    MPI_Waitall(2, requests, statuses);
    check_empty(&statuses[0]), check_empty(&statuses[1]);
    for (Way way = WAIT_ANY; way <= TEST_SOME; way++) {
        EQUAL(complete(way, 2, requests, indices, statuses), MPI_UNDEFINED);
        EQUAL(complete(way, 0, requests, indices, statuses), MPI_UNDEFINED);
    }
    MPI_Request_get_status(MPI_REQUEST_NULL, &done, statuses);
    CHECK(done);
    MPI_Testall(0, NULL, &done, MPI_STATUSES_IGNORE);
    CHECK(done && requests[1] != MPI_REQUEST_NULL);
    MPI_Request_free(&requests[1]);
    CHECK(requests[1] == MPI_REQUEST_NULL);
}

static void persistent(void) {
    enum { COUNT = 50000 };
    int *out = blank(COUNT), *in = blank(4 * COUNT), room = 3 * (COUNT * sizeof(int) + MPI_BSEND_OVERHEAD);
    void *buffer = malloc(room);
    MPI_Request requests[10], *sends = requests + 5;
    MPI_Status statuses[10];
    MPI_Datatype type;
    MPI_Comm comm;
    MPI_Buffer_attach(buffer, room);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_contiguous(COUNT, MPI_INT, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < 4; i++)
        MPI_Recv_init(in + i * COUNT, 1, type, i % 2 ? left : MPI_ANY_SOURCE, i, comm, &requests[i]);
    MPI_Recv_init(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm, &requests[4]);
    MPI_Send_init(out, 1, type, right, 0, comm, &sends[0]);
    MPI_Ssend_init(out, 1, type, right, 1, comm, &sends[1]);
    MPI_Rsend_init(out, 1, type, right, 2, comm, &sends[2]);
    MPI_Bsend_init(out, 1, type, right, 3, comm, &sends[3]);
    MPI_Send_init(out, 1, type, MPI_PROC_NULL, 0, comm, &sends[4]);
    MPI_Type_free(&type);
    for (int round = 0; round < 3; round++) {
        fill(out, COUNT, rank * 3 + round);
        MPI_Startall(5, requests);
        MPI_Barrier(WORLD);
        for (int i = 0; i < 5; i++) MPI_Start(&sends[i]);
        MPI_Waitall(10, requests, statuses);
        for (int i = 0; i < 4; i++)
            CHECK(statuses[i].MPI_SOURCE == left && holds(in + i * COUNT, COUNT, left * 3 + round));
    }
    for (int i = 0; i < 10; i++) MPI_Request_free(&requests[i]);
    MPI_Comm_free(&comm);
    MPI_Buffer_detach(&buffer, &room);
    free(buffer), free(in), free(out);
}

static int cancel(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void cancelled_receives_never_match(void) {
    int doomed = UNTOUCHED, value, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&doomed, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
    CHECK(cancel(&request));
    MPI_Recv_init(&value, 1, MPI_INT, left, 0, WORLD, &request);
    MPI_Start(&request);
    CHECK(cancel(&request));
    MPI_Barrier(WORLD);
    MPI_Start(&request);
    MPI_Send(&rank, 1, MPI_INT, right, 0, WORLD);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled && value == left && doomed == UNTOUCHED);
    MPI_Request_free(&request);
}

static void a_cancel_succeeds_or_the_message_arrives(void) {
    int value, cancelled, left_cancelled;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, left, 0, WORLD, &request);
    MPI_Ssend(&rank, 1, MPI_INT, right, 0, WORLD);
    MPI_Barrier(WORLD);
    CHECK(!cancel(&request) && value == left);

    for (int round = 0; round < 5; round++) {
        value = UNTOUCHED;
        MPI_Irecv(&value, 1, MPI_INT, left, 1, WORLD, &request);
        MPI_Send(&round, 1, MPI_INT, right, 1, WORLD);
        cancelled = cancel(&request);
        if (cancelled) MPI_Recv(&value, 1, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE);
        EQUAL(value, round);
        publish(cancelled);
    }

    MPI_Isend(&rank, 1, MPI_INT, right, 2, WORLD, &request);
    cancelled = cancel(&request);
    MPI_Sendrecv(&cancelled, 1, MPI_INT, right, 3, &left_cancelled, 1, MPI_INT, left, 3, WORLD, MPI_STATUS_IGNORE);
    if (!left_cancelled) MPI_Recv(&value, 1, MPI_INT, left, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(left_cancelled || value == left);
}

static void freed_requests_still_complete(void) {
    int *out = filled(LARGE, rank), *in = blank(LARGE), small = UNTOUCHED;
    MPI_Request request;
    MPI_Irecv(&small, 1, MPI_INT, left, 1, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Issend(out, LARGE, MPI_INT, right, 0, WORLD, &request);
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Ssend(&rank, 1, MPI_INT, right, 1, WORLD);
    MPI_Recv(in, LARGE, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    CHECK(holds(in, LARGE, left) && small == left);
    free(in), free(out);
}

typedef struct {
    int freed, cancels;
} Task;

static int query_task(void *task, MPI_Status *status) {
    status->MPI_SOURCE = 3, status->MPI_TAG = 4;
    MPI_Status_set_cancelled(status, ((Task *)task)->cancels);
    return MPI_Status_set_elements(status, MPI_INT, 5);
}

static int free_task(void *task) { return ((Task *)task)->freed++; }

static int cancel_task(void *task, int complete) {
    ((Task *)task)->cancels += !complete;
    return MPI_SUCCESS;
}

static void generalized(void) {
    for (int cancels = 0; cancels < 2; cancels++) {
        Task task = {0};
        MPI_Request request;
        MPI_Status status;
        int flag;
        MPI_Grequest_start(query_task, free_task, cancel_task, &task, &request);
        MPI_Test(&request, &flag, &status);
        CHECK(!flag);
        if (cancels) MPI_Cancel(&request);
        MPI_Grequest_complete(request);
        EQUAL(task.freed, 0);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &flag);
        CHECK(task.freed == 1 && flag == cancels && status.MPI_TAG == 4 && count_of(&status, MPI_INT) == 5);
    }
}

static void counts_beyond_an_int(void) {
    MPI_Status status = {0};
    MPI_Count elements;
    MPI_Status_set_elements_x(&status, MPI_SHORT, 5000000000);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Get_elements_x(&status, MPI_SHORT, &elements);
    EQUAL(elements, 5000000000);
    EQUAL(count_of(&status, MPI_SHORT), MPI_UNDEFINED);
    EQUAL(count_of(&status, MPI_DOUBLE), 1250000000);
}

int main(void) {
    start();
    RUN(any_and_some);
    RUN(test_all_is_all_or_nothing);
    RUN(null_and_inactive_requests);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI, persistent);
    RUN(cancelled_receives_never_match);
    RUN(a_cancel_succeeds_or_the_message_arrives);
    RUN(freed_requests_still_complete);
    RUN(generalized);
    RUN(counts_beyond_an_int);
    return MPI_Finalize();
}
