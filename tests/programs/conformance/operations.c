/* Every predefined operation on every type that it is defined for. */
#include "../check.h"

#include <complex.h>
#include <stdbool.h>

enum { COUNT = 37 };

/* From -3 to 3, so that sums and products are exact. */
static int small(int member, int index) { return pattern(member, index) % 7 - 3; }

/* Checks `op` against `formula`, an expression in a and b. */
#define TRY(T, type, op, value, formula)                                                                     \
    do {                                                                                                     \
        T first[COUNT], second[COUNT], expected[COUNT];                                                      \
        for (int i = 0; i < COUNT; i++) {                                                                    \
            T a = first[i] = value(0, i), b = second[i] = value(1, i);                                       \
            expected[i] = formula;                                                                           \
        }                                                                                                    \
        MPI_Reduce_local(first, second, COUNT, type, op);                                                    \
        for (int i = 0; i < COUNT; i++)                                                                      \
            check_equal(second[i] == expected[i], 1, #op " on " #T, __FILE__, __LINE__);                     \
    } while (0)

#define ARITHMETIC(T, type, value)                                                                           \
    TRY(T, type, MPI_SUM, value, a + b);                                                                     \
    TRY(T, type, MPI_PROD, value, (T)(1LL * a * b))
#define ORDERED(T, type)                                                                                     \
    ARITHMETIC(T, type, small);                                                                              \
    TRY(T, type, MPI_MIN, ordered, a < b ? a : b);                                                           \
    TRY(T, type, MPI_MAX, ordered, a > b ? a : b)
#define BITWISE(T, type)                                                                                     \
    TRY(T, type, MPI_BAND, small, a & b);                                                                    \
    TRY(T, type, MPI_BOR, small, a | b);                                                                     \
    TRY(T, type, MPI_BXOR, small, a ^ b)
#define LOGICAL(T, type, value)                                                                              \
    TRY(T, type, MPI_LAND, value, a && b);                                                                   \
    TRY(T, type, MPI_LOR, value, a || b);                                                                    \
    TRY(T, type, MPI_LXOR, value, !a != !b)
#define FORTRAN_INTEGER(T, type)                                                                             \
    ORDERED(T, type);                                                                                        \
    BITWISE(T, type)
#define INTEGER(T, type)                                                                                     \
    FORTRAN_INTEGER(T, type);                                                                                \
    LOGICAL(T, type, small)

static int lowest;

/* MPICH 4.0 compares unsigned integers as signed, so those get no value with the top bit set. */
static int ordered(int member, int index) { return small(member, index) + 3 + lowest; }
static int truth(int member, int index) { return small(member, index) > 0; }
static double complex point(int member, int index) { return small(member, index) + small(member + 2, index) * I; }

static void signed_integers(void) {
    lowest = -3;
    INTEGER(signed char, MPI_SIGNED_CHAR);
    INTEGER(short, MPI_SHORT);
    INTEGER(int, MPI_INT);
    INTEGER(long, MPI_LONG);
    INTEGER(long long, MPI_LONG_LONG);
    INTEGER(int8_t, MPI_INT8_T);
    INTEGER(int16_t, MPI_INT16_T);
    INTEGER(int32_t, MPI_INT32_T);
    INTEGER(int64_t, MPI_INT64_T);
    FORTRAN_INTEGER(int, MPI_INTEGER);
    FORTRAN_INTEGER(int8_t, MPI_INTEGER1);
    FORTRAN_INTEGER(int16_t, MPI_INTEGER2);
    FORTRAN_INTEGER(int32_t, MPI_INTEGER4);
    FORTRAN_INTEGER(int64_t, MPI_INTEGER8);
    FORTRAN_INTEGER(MPI_Aint, MPI_AINT);
    FORTRAN_INTEGER(MPI_Offset, MPI_OFFSET);
    FORTRAN_INTEGER(MPI_Count, MPI_COUNT);
}

static void unsigned_integers(void) {
    lowest = is_native() ? 0 : -3;
    INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGER(unsigned short, MPI_UNSIGNED_SHORT);
    INTEGER(unsigned, MPI_UNSIGNED);
    INTEGER(unsigned long, MPI_UNSIGNED_LONG);
    INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG);
    INTEGER(uint8_t, MPI_UINT8_T);
    INTEGER(uint16_t, MPI_UINT16_T);
    INTEGER(uint32_t, MPI_UINT32_T);
    INTEGER(uint64_t, MPI_UINT64_T);
    BITWISE(unsigned char, MPI_BYTE);
}

static void reals_and_truths(void) {
    lowest = -3;
    ORDERED(float, MPI_FLOAT);
    ORDERED(double, MPI_DOUBLE);
    ORDERED(long double, MPI_LONG_DOUBLE);
    ORDERED(float, MPI_REAL);
    ORDERED(float, MPI_REAL4);
    ORDERED(double, MPI_REAL8);
    ORDERED(double, MPI_DOUBLE_PRECISION);
    ARITHMETIC(float complex, MPI_C_FLOAT_COMPLEX, point);
    ARITHMETIC(double complex, MPI_C_DOUBLE_COMPLEX, point);
    ARITHMETIC(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, point);
    ARITHMETIC(float complex, MPI_COMPLEX, point);
    ARITHMETIC(double complex, MPI_DOUBLE_COMPLEX, point);
    ARITHMETIC(double complex, MPI_COMPLEX16, point);
    ARITHMETIC(double complex, MPI_CXX_DOUBLE_COMPLEX, point);
    LOGICAL(bool, MPI_C_BOOL, truth);
    LOGICAL(bool, MPI_CXX_BOOL, truth);
    LOGICAL(int, MPI_LOGICAL, truth);
}

/* Ties go to the lowest index, which here is the highest rank's. */
#define LOCATE(T, Index, type)                                                                               \
    for (int sign = -1; sign <= 1; sign += 2) {                                                              \
        static struct {                                                                                      \
            T value;                                                                                         \
            Index index;                                                                                     \
        } own[COUNT], found[COUNT];                                                                          \
        for (int i = 0; i < COUNT; i++) own[i].value = small(rank, i), own[i].index = size - rank;           \
        MPI_Allreduce(own, found, COUNT, type, sign < 0 ? MPI_MINLOC : MPI_MAXLOC, WORLD);                   \
        for (int i = 0; i < COUNT; i++) {                                                                    \
            int best = 0;                                                                                    \
            for (int member = 0; member < size; member++)                                                    \
                if (sign * small(member, i) >= sign * small(best, i)) best = member;                         \
            CHECK(found[i].value == small(best, i) && found[i].index == size - best);                        \
        }                                                                                                    \
    }

static void locations(void) {
    LOCATE(float, int, MPI_FLOAT_INT)
    LOCATE(double, int, MPI_DOUBLE_INT)
    LOCATE(long, int, MPI_LONG_INT)
    LOCATE(short, int, MPI_SHORT_INT)
    LOCATE(int, int, MPI_2INT)
    LOCATE(long double, int, MPI_LONG_DOUBLE_INT)
    LOCATE(int, int, MPI_2INTEGER)
    LOCATE(float, float, MPI_2REAL)
    LOCATE(double, double, MPI_2DOUBLE_PRECISION)
}

/* Six of a long double's bytes are padding, which here differs between runs. */
static void long_doubles_keep_their_precision(void) {
    long double own, sum;
    memset(&own, (uintptr_t)&own >> 16, sizeof own);
    *(volatile long double *)&own = rank ? 0x1p-60L : 1;
    MPI_Allreduce(&own, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    CHECK(sum == 1 + (size - 1) * 0x1p-60L);
}

int main(void) {
    start();
    RUN_UNLESS_NATIVE(IS_OPEN_MPI, signed_integers);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI, unsigned_integers);
    RUN_UNLESS_NATIVE(IS_OTHER_MPICH, reals_and_truths);
    RUN(locations);
    RUN(long_doubles_keep_their_precision);
    return MPI_Finalize();
}
