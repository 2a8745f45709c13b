/* A ring with no checkpoint calls and threads of every kind: threaded STEPS KIB [RANK:STEP]...
 *
 * OpenMP's threads compute. One thread holds locks for the whole run, some sleep in each way, and one comes and
 * goes in each step. Each RANK:STEP is one real SIGKILL. With PAUSE, the ranks are slow until "hurry" exists. */
#define _GNU_SOURCE
#include "../outside.h"

#include <assert.h>
#include <errno.h>
#include <mpi.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { SLEEPERS = 5 };
#define NAP_MS (getenv("LONG_NAPS") ? 900 : 150)

static pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER;
static sem_t is_holding, may_let_go;
static atomic_int naps[SLEEPERS], signalled;
static __thread int is_holder;

static void note_signal(int signal) { signalled = is_holder ? signal : -1; }

static void *hold(void *unused) {
    pid_t id = gettid();
    is_holder = 1;
    assert(!pthread_setname_np(pthread_self(), "holder"));
    assert(!pthread_mutex_lock(&recursive) && !pthread_mutex_lock(&checked) && !pthread_rwlock_wrlock(&written));
    sem_post(&is_holding);
    while (sem_wait(&may_let_go)) {}
    assert(id == gettid() && !pthread_mutex_trylock(&recursive) && !pthread_mutex_unlock(&recursive));
    assert(!pthread_mutex_unlock(&recursive) && !pthread_mutex_unlock(&checked) && !pthread_rwlock_unlock(&written));
    return unused;
}

static void *visit(void *unused) {
    assert(pthread_mutex_trylock(&recursive) == EBUSY && pthread_mutex_unlock(&checked) == EPERM);
    return unused;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* No nap may end early, or fail. */
static void *nap(void *way) {
    sem_t never;
    sem_init(&never, 0, 0);
    for (;; naps[(long)way]++) {
        double began = now(), end = began + NAP_MS;
        struct timespec until = {end / 1e3, (end - (long)(end / 1e3) * 1e3) * 1e6};
        struct timeval span = {0, NAP_MS * 1000};
        switch ((long)way) {
        case 0: assert(!usleep(NAP_MS * 1000)); break;
        case 1: assert(!poll(NULL, 0, NAP_MS)); break;
        case 2: assert(!select(0, NULL, NULL, NULL, &span)); break;
        case 3: assert(!clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL)); break;
        default: assert(sem_clockwait(&never, CLOCK_MONOTONIC, &until) && errno == ETIMEDOUT);
        }
        assert(now() > end - 2);
    }
    return NULL;
}

static void die_if_due(int rank, int step, int count, char **kills) {
    for (int i = 0, victim, when; i < count; i++) {
        char flag[32];
        sprintf(flag, "killed-%d", i);
        assert(sscanf(kills[i], "%d:%d", &victim, &when) == 2);
        if (victim == rank && when == step && !is_raised(flag)) raise_flag(flag), raise(SIGKILL);
    }
}

/* Each thread can still be named, and none is stuck. */
static void end_threads(pthread_t holder, const pthread_t *sleepers) {
    char name[16];
    clockid_t clock;
    cpu_set_t allowed;
    struct timespec used;
    int found;
    for (int way = 0; way < SLEEPERS; way++) {
        for (int before = naps[way]; naps[way] == before; usleep(1000))
            MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        assert(!pthread_cancel(sleepers[way]) && !pthread_join(sleepers[way], NULL));
    }
    assert(!pthread_getcpuclockid(holder, &clock) && !clock_gettime(clock, &used));
    assert(!pthread_getaffinity_np(holder, sizeof allowed, &allowed) && CPU_ISSET(sched_getcpu(), &allowed));
    assert(!pthread_getname_np(holder, name, sizeof name) && !strcmp(name, "holder"));
    signal(SIGURG, note_signal);
    assert(!pthread_kill(holder, SIGURG));
    while (!signalled) usleep(1000);
    assert(signalled == SIGURG && !sem_post(&may_let_go) && !pthread_join(holder, NULL));
}

int main(int argc, char **argv) {
    int rank, size, steps = atoi(argv[1]), words = atoi(argv[2]) * 128;
    pthread_t holder, visitor, sleepers[SLEEPERS];
    assert(!sem_init(&is_holding, 0, 0) && !sem_init(&may_let_go, 0, 0));
    assert(!pthread_create(&holder, NULL, hold, NULL) && !sem_wait(&is_holding));
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &rank);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (long way = 0; way < SLEEPERS; way++) assert(!pthread_create(&sleepers[way], NULL, nap, (void *)way));
    char tally[32], name[32];
    sprintf(tally, "steps-%d", rank), sprintf(name, "sums-%d", rank);
    FILE *sums = fopen(name, "w");
    uint64_t *out = calloc(words, 8), *in = calloc(words, 8), sum = rank;
    for (int step = 0; step < steps; step++) {
        assert(!pthread_create(&visitor, NULL, visit, NULL));
#pragma omp parallel for num_threads(3)
        for (int i = 0; i < words; i += 16) out[i] = sum * (i + 1) + in[i];
        die_if_due(rank, step, argc - 3, argv + 3);
        MPI_Sendrecv(out, words, MPI_UINT64_T, (rank + 1) % size, 0, in, words, MPI_UINT64_T, (rank + size - 1) % size,
                     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        sum = 2 * step + 1;
#pragma omp parallel for num_threads(3) reduction(+ : sum)
        for (int i = 0; i < words; i += 16) sum += in[i] ^ in[i] >> 17;
        assert(!pthread_join(visitor, NULL));
        printf("%d %d %llx\n", rank, step, (unsigned long long)sum);
        fprintf(sums, "%d %llx\n", step, (unsigned long long)sum);
        fflush(NULL);
        note_outside(tally, ".");
        if (getenv("PAUSE") && !is_raised("hurry")) usleep(1000 * (atoi(getenv("PAUSE")) + 20));
    }
    end_threads(holder, sleepers);
    MPI_Finalize();
    return fclose(sums);
}
