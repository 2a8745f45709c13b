/* What a restored rank must still have: comes_back CASE. It dies once, after many snapshots. */
#include "../stage.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>

static pthread_mutex_t mutex;
static sem_t is_held, may_go_on;

static void come_back(void) {
    for (int step = 0; step < 100; step++) MPI_Barrier(WORLD), usleep(2000);
    die_in_life(0);
}

static void *hold(void *lets_go) {
    EQUAL(pthread_mutex_lock(&mutex), 0), sem_post(&is_held);
    while (sem_wait(&may_go_on)) {}
    usleep(50000);
    if (lets_go) EQUAL(pthread_mutex_unlock(&mutex), 0);
    return NULL;
}

/* Waits for a mutex that another thread has held since before the snapshot. */
static int contend(int robustness, int protocol, void *lets_go) {
    pthread_mutexattr_t attributes;
    pthread_t holder;
    struct timespec limit;
    pthread_mutexattr_init(&attributes), sem_init(&is_held, 0, 0), sem_init(&may_go_on, 0, 0);
    CHECK(!pthread_mutexattr_setrobust(&attributes, robustness) && !pthread_mutexattr_setprotocol(&attributes, protocol));
    CHECK(!pthread_mutex_init(&mutex, &attributes) && !pthread_create(&holder, NULL, hold, lets_go) && !sem_wait(&is_held));
    come_back();
    sem_post(&may_go_on), clock_gettime(CLOCK_REALTIME, &limit), limit.tv_sec += 20;
    return pthread_mutex_timedlock(&mutex, &limit);
}

static void robust(void) { EQUAL(contend(PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE, NULL), EOWNERDEAD); }

static void inheriting(void) { EQUAL(contend(PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_INHERIT, &mutex), 0); }

static void high_descriptors(void) {
    int ends[2];
    char bytes[4] = "";
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    int high = limit.rlim_cur < 2048 ? limit.rlim_cur - 8 : 2000;
    CHECK(!pipe(ends) && dup2(open("/dev/zero", O_RDONLY), high) == high);
    CHECK(dup2(ends[0], high + 1) > 0 && dup2(ends[1], high + 2) > 0 && write(high + 2, "abc", 3) == 3);
    come_back();
    EQUAL(read(high, bytes, 4), 4);
    CHECK(read(high + 1, bytes, 3) == 3 && !strcmp(bytes, "abc"));
}

int main(int, char **argv) {
    int played = 0;
    start_stage();
    PLAY(robust);
    PLAY(inheriting);
    PLAY(high_descriptors);
    CHECK(played);
    return MPI_Finalize();
}
