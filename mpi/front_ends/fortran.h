/* The procedures behind the many names that the Fortran modules of MPICH and Open MPI give them. */
#ifndef FORTRAN_H
#define FORTRAN_H

#include <string.h>

#include "front_end.h"

static inline int are_equal(const int *one, const int *other) { return *one == *other; }
static inline int are_unequal(const int *one, const int *other) { return *one != *other; }
static inline void do_nothing(void) {}
static inline int answer_no(void) { return 0; }
static inline void set_false(int *question, int *answer, int *ierror) {
    *answer = 0;
    if (ierror) *ierror = 0;
}

#define COPY(name, bytes)                                                                                \
    static inline void name(int *old, int *key, void *extra, void *in, void *out, int *flag, int *code) { \
        memcpy(out, in, bytes);                                                                          \
        *flag = bytes > 0, *code = 0;                                                                    \
    }
COPY(copy_nothing, 0)
COPY(copy_integer, 4)
COPY(copy_address, 8)

static inline void delete_nothing(int *old, int *key, void *value, void *extra, int *code) { *code = 0; }

#define SIZE_IS(bytes)                                                       \
    static inline void size_is_##bytes(void *value, int *size, int *ierror) { \
        *size = bytes;                                                       \
        if (ierror) *ierror = 0;                                             \
    }
SIZE_IS(1) SIZE_IS(2) SIZE_IS(4) SIZE_IS(8) SIZE_IS(16) SIZE_IS(32)

/* How gfortran describes a derived type. */
typedef struct {
    int hash;
    word size;
    const void *parent, *initial;
    void (*copy)(const void *from, void *to);
    const void *finalize, *deallocate;
} TypeDescriptor;

#define DERIVED_TYPE(module, name, hash, bytes)                                                     \
    int __##module##_MOD___def_init_##name[bytes / sizeof(int)];                                    \
    void __##module##_MOD___copy_##name(const void *from, void *to) { memcpy(to, from, bytes); }    \
    TypeDescriptor __##module##_MOD___vtab_##name = {hash, bytes, 0, __##module##_MOD___def_init_##name, \
                                                     __##module##_MOD___copy_##name, 0, 0};

#endif
