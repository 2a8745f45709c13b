/* What the test programs share. Each checks its own results and prints, rank by rank, lines that
 * the standard determines, so two MPIs must print the same. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* GCC takes MPICH's MPI_STATUSES_IGNORE and MPI_UNWEIGHTED for arrays that are too short. */
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif

/* Only MPICH's own header still has the calls that MPI 3.0 removed. */
#if !defined(OPEN_MPI) && !defined(MPI_ABI_VERSION)
#define HAS_REMOVED_CALLS
#endif

#ifdef OPEN_MPI
#define IS_OPEN_MPI 1
#else
#define IS_OPEN_MPI 0
#endif
/* Another than Debian's 4.0. */
#if defined(MPI_ABI_VERSION) || (defined(MPICH_NUMVERSION) && MPICH_NUMVERSION / 100000 != 400)
#define IS_OTHER_MPICH 1
#else
#define IS_OTHER_MPICH 0
#endif

#define WORLD MPI_COMM_WORLD
#ifndef MAX_RANKS
#define MAX_RANKS 16
#endif
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
/* So many ints are several fragments on every transport. */
#define LARGE 300007
/* What a receive buffer holds where nothing may be written. */
#define UNTOUCHED (-77)

#define CHECK(condition) check_equal(!!(condition), 1, #condition, __FILE__, __LINE__)
#define EQUAL(found, expected) check_equal((long long)(found), (long long)(expected), #found, __FILE__, __LINE__)
#define FAILS(call, expected) check_equal(class_of(call), expected, "the class of " #call, __FILE__, __LINE__)
#define RUN(test) (test(), passed(#test))
/* For a test that prints nothing, and that the program's own MPI crashes in or gets wrong. */
#define RUN_UNLESS_NATIVE(is_faulty, test) ((is_faulty) && is_native() ? (void)0 : test(), passed(#test))

static int rank, size, left, right;

static inline void check_equal(long long found, long long expected, const char *what, const char *file, int line) {
    if (found == expected) return;
    fprintf(stderr, "%s:%d: rank %d: %s is %lld, not %lld\n", file, line, rank, what, found, expected);
    exit(1);
}

__attribute__((format(printf, 1, 2))) static inline void show(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    printf("%d: %s\n", rank, line);
    fflush(stdout);
}

/* The barrier keeps one test's wildcards from the next one's messages. */
static inline void passed(const char *test) {
    show("%s passed", test);
    MPI_Barrier(WORLD);
}

static inline void find_place(void) {
    /* Lines of different ranks mix unless each is one write. */
    static char buffer[4096];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(size <= MAX_RANKS);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
}

static inline void start(void) {
    MPI_Init(NULL, NULL);
    find_place();
}

static inline uint64_t mix(uint64_t value) {
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9u + 1;
    value = (value ^ value >> 27) * 0x94d049bb133111ebu;
    return value ^ value >> 31;
}

static inline int pattern(int seed, size_t index) { return (int)(mix(((uint64_t)seed << 40) + index) >> 40); }

static inline int *blank(size_t count) {
    int *values = (int *)malloc((count + 1) * sizeof *values);
    CHECK(values);
    for (size_t i = 0; i <= count; i++) values[i] = UNTOUCHED;
    return values;
}

static inline void fill(int *values, size_t count, int seed) {
    for (size_t i = 0; i < count; i++) values[i] = pattern(seed, i);
}

static inline int *filled(size_t count, int seed) {
    int *values = blank(count);
    fill(values, count, seed);
    return values;
}

static inline int holds(const int *values, size_t count, int seed) {
    for (size_t i = 0; i < count; i++)
        if (values[i] != pattern(seed, i)) return 0;
    return 1;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

static inline int class_of(int code) {
    int error_class;
    MPI_Error_class(code, &error_class);
    return error_class;
}

static inline MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* Whether it runs on the MPI that it was built with. For stepping round that one's bugs. */
static inline int is_native(void) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(library, &length);
    return !strstr(library, "Dalsegno");
}

/* Makes a call in the form that `large` chooses, where the MPI has large counts. */
#if MPI_VERSION >= 4
#define SIZED(call, ...) (large ? call##_c(__VA_ARGS__) : call(__VA_ARGS__))
#else
#define SIZED(call, ...) call(__VA_ARGS__)
#endif

/* Makes a collective call in the form that `nonblocking` chooses. */
#define EITHER(blocking, immediate, ...)                                                                     \
    do {                                                                                                     \
        MPI_Request either;                                                                                  \
        if (nonblocking) {                                                                                   \
            immediate(__VA_ARGS__, &either);                                                                 \
            MPI_Wait(&either, MPI_STATUS_IGNORE);                                                            \
        } else {                                                                                             \
            blocking(__VA_ARGS__);                                                                           \
        }                                                                                                    \
    } while (0)

#endif
