/* MPI_THREAD_MULTIPLE. Rank 1 dies once. */
#include "../stage.h"

#include <pthread.h>

#define THREADS 4

/* On a communicator of its own, each thread passes numbers round the ring and sums them. */
static void *circulate(void *its) {
    MPI_Comm comm;
    MPI_Comm_dup(*(MPI_Comm *)its, &comm);
    for (int round = 0; round < 50; round++) {
        int value = rank + round, sum;
        MPI_Sendrecv_replace(&value, 1, MPI_INT, right, 0, left, 0, comm, MPI_STATUS_IGNORE);
        MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK(value == left + round && sum == size * round + size * (size - 1) / 2);
    }
    MPI_Comm_free(&comm);
    return NULL;
}

static void one_after_another(void) {
    MPI_Comm comm = WORLD;
    pthread_t thread;
    for (int i = 0; i < THREADS; i++) {
        pthread_create(&thread, NULL, circulate, &comm), pthread_join(thread, NULL);
        if (rank == 1 && i == 2) die_in_life(0);
    }
}

/* Neither call can end before the other has begun. */
static void *answer(void *value) { return MPI_Recv(value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE), NULL; }

static void at_once(void) {
    MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];
    int value;
    pthread_create(threads, NULL, answer, &value), MPI_Ssend(&rank, 1, MPI_INT, 0, 0, MPI_COMM_SELF), pthread_join(*threads, NULL);
    EQUAL(value, rank);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, circulate, &comms[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    if (rank == 1) die_in_life(0);
}

int main(int argc, char **argv) {
    int played = 0, provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided), find_place(), count_life();
    EQUAL(provided, MPI_THREAD_MULTIPLE);
    PLAY(one_after_another);
    PLAY(at_once);
    CHECK(played);
    return MPI_Finalize();
}
