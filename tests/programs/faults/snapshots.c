/* A ring with no checkpoint calls: snapshots STEPS KIB TRAIT [RANK:STEP]...
 *
 * Each RANK:STEP is one real SIGKILL. Requests stay pending from step to step, and two files and
 * standard output are written without flushing. TRAIT is something that a snapshot must cope with. */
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
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int rank, size;
static pid_t child;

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
    int ends[2];
    if (!strcmp(trait, "thread")) pthread_create(&thread, NULL, idle, NULL);
    if (!strcmp(trait, "socket")) assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (!strcmp(trait, "child") && (child = fork()) == 0) idle(NULL);
    if (!strcmp(trait, "pipe")) assert(pipe(ends) == 0 && close(ends[0]) == 0);
    if (!strcmp(trait, "unread")) assert(pipe(ends) == 0 && write(ends[1], ".", 1) == 1);
    if (!strcmp(trait, "mapping"))
        assert(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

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
        MPI_Irecv(in, words, MPI_UINT64_T, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &pending[0]);
        MPI_Isend(out, words, MPI_UINT64_T, right, 0, MPI_COMM_WORLD, &pending[1]);
        die_if_due(step, argc - 4, argv + 4);
        MPI_Waitall(step % 10 == 9 ? 4 : 2, pending, MPI_STATUSES_IGNORE);
        for (int i = 0; i < words; i += 16) sum = sum * 31 + in[i];
        if (step % 10 == 9) sum ^= heard;
        FILE *files[] = {stdout, plain, appended};
        for (int i = 0; i < 3; i++) fprintf(files[i], "%d %d %llx\n", rank, step, (unsigned long long)sum);
        tally("steps");
        if (rank == 0 && !strcmp(argv[3], "held") && step == steps / 2) {
            tally("held");
            await_flag("go");
        }
    }
    /* A snapshot can fall due in this call too, so the child lives until after it. */
    MPI_Finalize();
    if (child) assert(signal(SIGCHLD, SIG_DFL) == never && kill(child, SIGKILL) == 0 && wait(NULL) == child);
    assert(wait(NULL) < 0 && errno == ECHILD);
    return fclose(plain) | fclose(appended);
}
