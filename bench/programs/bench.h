/* What the benchmark's programs share. They build with any MPI; Dalsegno's adds checkpoints. */
#ifndef BENCH_H
#define BENCH_H

#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if __has_include(<dalsegno.h>)
#include <dalsegno.h>
#else
static inline int dalsegno_protect(int id, void *data, size_t bytes) { return 0; }
static inline int dalsegno_restore(int *restored) { return *restored = 0; }
static inline int dalsegno_checkpoint(void) { return 0; }
#endif

static int rank, size;

static inline void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* The ranks pin themselves, so that every MPI's are pinned alike. */
static inline void start(int *argc, char ***argv) {
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int skip = rank % CPU_COUNT(&allowed), processor = 0;
    while (!CPU_ISSET(processor, &allowed) || skip-- > 0) processor++;
    CPU_ZERO(&one);
    CPU_SET(processor, &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0, "cannot pin itself");
}

/* Past the C library, whose readings a restarted rank would be told again. */
static inline double seconds_on(clockid_t clock) {
    struct timespec time;
    syscall(SYS_clock_gettime, clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline double now(void) { return seconds_on(CLOCK_MONOTONIC); }

static inline unsigned char *filled(size_t bytes, int value) {
    void *memory;
    require(posix_memalign(&memory, 4096, bytes + 1) == 0, "out of memory");
    return memset(memory, value, bytes);
}

#endif
