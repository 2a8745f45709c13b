/* What the cases in C and C++ share. Each runs 50 steps. With DIE set, rank 0 is killed once, late. With
 * TRAFFIC set, large messages come early, so that it goes on from a snapshot. FLAGS names a folder that
 * the journal leaves alone. With FICKLE set, a replay departs from its history. With STALL, rank 0 waits once to be
 * killed with the whole job. */
#ifndef CASE_H
#define CASE_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define MIB ((size_t)1 << 20)
#define EACH_STEP for (int step = 0; step < STEPS; end_step(step++))
#define MUST(holds) ((holds) ? (void)0 : fail(__FILE__, __LINE__, #holds))
#define TELL(value) tell(&(value), sizeof(value))
#define CASE(name) if (!strcmp(argv[1], #name)) played = 1, name()

enum { TRAFFIC_STEP = 5, FATAL_STEP = 44, STEPS = 50 };

static int rank, size, played;
/* Of all that rank 0 has told. */
static uint64_t told;

static inline void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: rank %d: %s is false (errno %d)\n", file, line, rank, what, errno);
    _exit(3);
}

/* The text lasts for three more calls. */
__attribute__((format(printf, 1, 2))) static inline const char *text(const char *format, ...) {
    static char texts[4][PATH_MAX];
    static unsigned next;
    char *made = texts[next++ % 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made, PATH_MAX, format, arguments);
    va_end(arguments);
    return made;
}

static inline const char *flag(const char *name) { return text("%s/%s", getenv("FLAGS"), name); }
static inline int is_raised(const char *name) { return !access(flag(name), F_OK); }
/* Says whether this call raised it. */
static inline int raise_flag(const char *name) { return !mkdir(flag(name), 0700); }

static inline void await_flag(const char *name) {
    while (!is_raised(name)) usleep(200);
}

/* Lets the test act. */
static inline void wait_for_the_test(void) {
    raise_flag("paused");
    await_flag("go");
}

static inline void die_once(void) {
    if (!rank && getenv("DIE") && raise_flag("died")) raise(SIGKILL);
}

static inline void traffic(void) {
    static char halo[MIB / 4];
    for (int i = 0; i < 48; i++) MPI_Bcast(halo, sizeof halo, MPI_CHAR, 1, WORLD), MPI_Barrier(WORLD);
}

static inline void end_step(int step) {
    if (step == TRAFFIC_STEP && getenv("TRAFFIC")) traffic();
    int has_died = step == FATAL_STEP - 1 && getenv("FICKLE") && is_raised("died");
    if (step == FATAL_STEP - 1 && getenv("FICKLE")) MPI_Bcast(&has_died, 1, MPI_INT, 0, WORLD);
    MPI_Barrier(WORLD);
    if (step == FATAL_STEP && !rank && getenv("STALL") && raise_flag("stalled")) await_flag("never");
    if (step == FATAL_STEP) die_once();
}

static inline uint64_t fold(uint64_t digest, const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) digest = (digest + ((const unsigned char *)bytes)[i] + 1) * 1000003;
    return digest;
}

/* Sends rank 0's bytes to all. `finish` checks that it still has what the others were told. */
static inline void tell(void *bytes, size_t length) {
    MPI_Bcast(bytes, length, MPI_BYTE, 0, WORLD);
    told = fold(told, bytes, length);
}

static inline void put(const char *path, const char *mode, long value) {
    FILE *file = fopen(path, mode);
    MUST(file && fprintf(file, "%ld\n", value) > 0 && !fclose(file));
}

/* The sum of the file's numbers, or zero if there is no file. */
static inline long get(const char *path) {
    long sum = 0, value;
    FILE *file = fopen(path, "r");
    while (file && fscanf(file, "%ld", &value) == 1) sum += value;
    MUST(!file || !fclose(file));
    return sum;
}

static inline void write_line(int fd, long value) {
    const char *line = text("%ld\n", value);
    MUST(write(fd, line, strlen(line)) == (ssize_t)strlen(line));
}

static inline void total(long mine) {
    long sum;
    MPI_Reduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, 0, WORLD);
    if (!rank) printf("total %ld\n", sum);
}

static inline void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    setlinebuf(stdout);
}

static inline int finish(void) {
    uint64_t remembered = told;
    MPI_Bcast(&remembered, 1, MPI_UINT64_T, 0, WORLD);
    MUST(played && remembered == told);
    if (!rank) puts("done");
    return MPI_Finalize();
}

#endif
