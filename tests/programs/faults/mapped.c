/* The ranks share or map something, as argv[1] says. Rank 0 raises "late" late in the run, and waits for "go".
 * It prints a sum that shows whether it has seen all that it should. */
#include "../stage.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { STEPS = 150, CHANGE = 100 };

static const char *way;
static volatile long *word;
static volatile sig_atomic_t handled;
static sem_t *semaphore;

static int is(const char *name) { return !strcmp(way, name); }
static void handle(int) { handled++; }

static void map(const char *name, int flags, int sharing) {
    int file = open(name, flags, 0644);
    CHECK(flags == O_RDONLY || !ftruncate(file, 4096));
    word = mmap(NULL, 4096, flags == O_RDONLY ? PROT_READ : PROT_READ | PROT_WRITE, sharing, file, 0);
    CHECK(word != MAP_FAILED && !close(file));
}

static void write_word(const char *name, long value) {
    int file = open(name, O_WRONLY | O_CREAT, 0644);
    CHECK(write(file, &value, sizeof value) == sizeof value && !close(file));
}

static void *keep_appending(void *) {
    for (;; usleep(100)) write_word(rank ? "odd" : "even", 1);
    return NULL;
}

static void set_up(void) {
    char name[32];
    int id = getpid();
    MPI_Bcast(&id, 1, MPI_INT, 0, WORLD);
    sprintf(name, "/dalsegno-test-%d", id);
    int is_table = is("table") || is("nameless-table");
    if (is_table && rank == 1) map("table", O_RDWR | O_CREAT, MAP_SHARED), *word = 0;
    if ((is("semaphore") || is("own-semaphore")) && rank == 0) semaphore = sem_open(name, O_CREAT, 0600, 0);
    MPI_Barrier(WORLD);
    if (is_table && rank == 0) map("table", O_RDONLY, MAP_SHARED);
    if (is("semaphore") && rank == 1) semaphore = sem_open(name, 0);
    MPI_Barrier(WORLD);
    if (is("thread")) CHECK(!pthread_create(&(pthread_t){0}, NULL, keep_appending, NULL));
    if (rank != 0) return;
    if (semaphore) sem_unlink(name);
    if (is("nameless-table")) unlink("table");
    if (is("writable")) map("state", O_RDWR | O_CREAT, MAP_SHARED);
    if (is("removed")) write_word("input", 7), map("input", O_RDONLY, MAP_SHARED);
    if (is("replaced")) map("input", O_RDONLY, MAP_PRIVATE);
    if (is("limited")) setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 16, RLIM_INFINITY});
    if (is("pending")) signal(SIGWINCH, handle), sigprocmask(SIG_BLOCK, &(sigset_t){{1L << (SIGWINCH - 1)}}, NULL);
    if (is("pending")) raise(SIGWINCH);
}

int main(int, char **argv) {
    long sum = 0;
    way = argv[1];
    start_stage();
    set_up();
    for (int step = 0; step < STEPS; step++, usleep(is_raised("late") ? 0 : 10000)) {
        if (word && (rank == 1 || is("writable"))) *word += step;
        if (semaphore && (rank == 1 || is("own-semaphore"))) sem_post(semaphore);
        /* Its handler runs inside the barrier, and snapshots follow there. */
        if (is("alarm") && step == CHANGE) rank ? sleep(2) : (signal(SIGALRM, handle), ualarm(50000, 0));
        MPI_Barrier(WORLD);
        sum += (word ? *word : 0) + (semaphore && rank == 0 && !sem_trywait(semaphore));
        MPI_Barrier(WORLD);
        if (rank != 0 || step != CHANGE) continue;
        if (is("removed") || is("replaced")) munmap((void *)word, 4096), word = NULL, unlink("input");
        if (is("replaced")) write_word("input", 9);
        raise_flag("late"), await_flag("go");
    }
    sigprocmask(SIG_SETMASK, &(sigset_t){{0}}, NULL);
    if (rank == 0) printf("%ld\n", sum + handled);
    return MPI_Finalize();
}
