/* Arithmetic on the floating-point types that Rust lacks. Nothing here need be aligned. */
#include <float.h>
#include <stddef.h>
#include <string.h>

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif
typedef long double extended;

#define KERNEL(name, number, parts, statements)                                                    \
    void dalsegno_##number##_##name(const char *lower, char *higher, char *out, size_t count) {    \
        number a[parts], b[parts], c[parts];                                                       \
        for (size_t at = 0; at < count * sizeof c; at += sizeof c) {                               \
            memcpy(a, lower + at, sizeof a);                                                       \
            memcpy(b, higher + at, sizeof b);                                                      \
            statements;                                                                            \
            memcpy(out + at, c, sizeof c);                                                         \
        }                                                                                          \
    }

#define KERNELS(number)                                                \
    KERNEL(max, number, 1, *c = *a > *b ? *a : *b)                     \
    KERNEL(min, number, 1, *c = *a < *b ? *a : *b)                     \
    KERNEL(sum, number, 1, *c = *a + *b)                               \
    KERNEL(product, number, 1, *c = *a * *b)                           \
    KERNEL(and, number, 1, *c = *a && *b)                              \
    KERNEL(or, number, 1, *c = *a || *b)                               \
    KERNEL(xor, number, 1, *c = !*a != !*b)                            \
    KERNEL(complex_sum, number, 2, c[0] = a[0] + b[0]; c[1] = a[1] + b[1]) \
    KERNEL(complex_product, number, 2, c[0] = a[0] * b[0] - a[1] * b[1]; c[1] = a[0] * b[1] + a[1] * b[0])

KERNELS(extended)
KERNELS(quad)

/* -1, 0 or 1, or 2 if the two are not ordered. */
int dalsegno_extended_compare(const char *one, const char *other) {
    extended a, b;
    memcpy(&a, one, sizeof a);
    memcpy(&b, other, sizeof b);
    return a < b ? -1 : a == b ? 0 : a > b ? 1 : 2;
}

/* Converts sixteen bytes in place. */
void dalsegno_extended_convert(char *value, int to_quad) {
    extended narrow;
    quad wide;
    if (to_quad) {
        memcpy(&narrow, value, sizeof narrow);
        wide = narrow;
        memcpy(value, &wide, sizeof wide);
    } else {
        memcpy(&wide, value, sizeof wide);
        narrow = (extended)wide;
        memcpy(value, &narrow, sizeof narrow);
    }
}
