/* A ring with no checkpoint calls: snapshots STEPS KIB TRAIT [RANK:STEP]...
 *
 * Each RANK:STEP is one real SIGKILL. Requests stay pending from step to step, and two files and
 * standard output are written without flushing. TRAIT is something that a snapshot must cope with.
 * With PAUSE, the ranks are slow until "hurry" exists. */
#define _GNU_SOURCE
#include "../outside.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

enum { PAGE = 4096 };

static int rank, size;
static int ends[2];
static pid_t child;
static FILE *scratch;
static char *pages;

static void never(int signal) { _exit(signal); }

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static int open_own(const char *name, int number, int flags) {
    char path[64];
    snprintf(path, sizeof path, "%s-%d", name, number);
    return open(path, O_WRONLY | O_CREAT | flags, 0600);
}

/* Repeated steps are counted too. */
static void tally(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "%s-%d", name, rank);
    note_outside(path, ".");
}

static void die_if_due(int step, int count, char **kills) {
    for (int i = 0; i < count; i++) {
        int victim, when;
        assert(sscanf(kills[i], "%d:%d", &victim, &when) == 2);
        char flag[32];
        sprintf(flag, "killed-%d", i);
        if (victim == rank && when == step && !is_raised(flag)) raise_flag(flag), raise(SIGKILL);
    }
}

static void take_on(const char *trait) {
    pthread_t thread;
    if (!strcmp(trait, "socket")) assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (!strcmp(trait, "event")) assert(eventfd(0, 0) >= 0);
    if (!strcmp(trait, "child") && (child = fork()) == 0) idle(NULL);
    if (!strcmp(trait, "shared"))
        assert(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, memfd_create("own", 0), 0) != MAP_FAILED);
    if (strcmp(trait, "belongings")) return;
    pthread_create(&thread, NULL, idle, NULL);
    assert(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], "unread", 6) == 6);
    assert((scratch = tmpfile()) && fputs("nameless", scratch) > 0 && !fflush(scratch));
    pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(mmap(pages, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
    strcpy(pages, "shared"), strcpy(pages + PAGE, "hidden"), strcpy(pages + 2 * PAGE, "unforked");
    assert(!mprotect(pages + PAGE, PAGE, PROT_NONE) && !madvise(pages + 2 * PAGE, PAGE, MADV_DONTFORK));
    assert(!mkdir(rank ? "folder-1" : "folder-0", 0700));
    umask(027), _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON);
}

static int descend(int depth) {
    volatile char frame[PAGE] = {depth};
    return depth ? descend(depth - 1) + frame[0] : 0;
}

static void check_belongings(void) {
    char text[16] = "", *end = sbrk(1 << 20);
    assert(read(ends[0], text, sizeof text) == 6 && !strcmp(text, "unread") && read(ends[0], text, 1) < 0);
    assert(!fseek(scratch, 0, SEEK_SET) && fgets(text, sizeof text, scratch) && !strcmp(text, "nameless"));
    assert(!mprotect(pages + PAGE, PAGE, PROT_READ) && !strcmp(pages + PAGE, "hidden"));
    assert(!strcmp(pages, "shared") && !strcmp(pages + 2 * PAGE, "unforked"));
    assert(umask(0) == 027 && _mm_getcsr() & _MM_FLUSH_ZERO_ON && end != (void *)-1);
    end[12345] = descend(1000);
    /* A child must find the agent that this process has now. */
    signal(SIGCHLD, SIG_DFL);
    assert(!system(rank ? "echo child >>folder-1/file" : "echo child >>folder-0/file"));
}

/* It sends what no other process would, so no replay of it succeeds. */
static uint64_t whim(const char *trait) { return strcmp(trait, "fickle") ? 0 : __rdtsc(); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int steps = atoi(argv[1]), words = atoi(argv[2]) * 128, right = (rank + 1) % size;
    take_on(argv[3]);
    signal(SIGCHLD, never);
    FILE *plain = fdopen(open_own("plain", rank, O_TRUNC), "w");
    FILE *appended = fdopen(open_own("appended", rank, O_TRUNC | O_APPEND), "a");
    setvbuf(plain, malloc(128), _IOFBF, 128);
    setvbuf(appended, malloc(128), _IOFBF, 128);
    uint64_t *out = calloc(words, 8), *in = calloc(words, 8), sum = rank, note = 0, heard = 0;
    MPI_Request pending[4];
    for (int step = 0; step < steps; step++) {
        if (step % 10 == 0) {
            note = sum;
            MPI_Irecv(&heard, 1, MPI_UINT64_T, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &pending[2]);
        }
        if (step % 10 == 5) MPI_Issend(&note, 1, MPI_UINT64_T, right, 1, MPI_COMM_WORLD, &pending[3]);
        for (int i = 0; i < words; i += 16) out[i] = sum + i;
        out[1] = whim(argv[3]);
        MPI_Irecv(in, words, MPI_UINT64_T, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &pending[0]);
        MPI_Isend(out, words, MPI_UINT64_T, right, 0, MPI_COMM_WORLD, &pending[1]);
        die_if_due(step, argc - 4, argv + 4);
        MPI_Waitall(step % 10 == 9 ? 4 : 2, pending, MPI_STATUSES_IGNORE);
        for (int i = 0; i < words; i += 16) sum = sum * 31 + in[i];
        if (step % 10 == 9) sum ^= heard;
        FILE *files[] = {stdout, plain, appended};
        for (int i = 0; i < 3; i++) fprintf(files[i], "%d %d %llx\n", rank, step, (unsigned long long)sum);
        tally("steps");
        if (getenv("PAUSE") && !is_raised("hurry")) usleep(5000);
    }
    if (scratch) check_belongings();
    /* A snapshot can fall due in this call too, so the child lives until after it. */
    MPI_Finalize();
    if (child) assert(signal(SIGCHLD, SIG_DFL) == never && kill(child, SIGKILL) == 0 && wait(NULL) == child);
    assert(wait(NULL) < 0 && errno == ECHILD);
    return fclose(plain) | fclose(appended);
}
