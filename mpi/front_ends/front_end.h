/* What the written and the generated part of a front end share. A front end is a small library with an ABI's
 * soname and symbols, which passes each call on to libdalsegno_mpi.so. */
#ifndef FRONT_END_H
#define FRONT_END_H

#include <stdint.h>

/* Any argument. The library knows how much of it counts. */
typedef uintptr_t word;

enum { MPICH, OPEN_MPI, STANDARD };

/* Tells the library how to read the arguments. It is `Description` in mpi/src/abi/caller.rs. */
typedef struct {
    uint8_t abi, is_fortran;
    const void *in_place, *bottom, *status_ignore, *statuses_ignore, *unweighted, *weights_empty;
    /* Open MPI's predefined handles, by kind. */
    const void *const *const *objects;
} Caller;

/* A Fortran string. */
typedef struct {
    char *start;
    word len;
} Characters;

#define HIDDEN __attribute__((visibility("hidden")))
#define ALIAS(name, function) extern __typeof(function) name __attribute__((alias(#function)))

/* One of Open MPI's predefined objects. A program's copy of it gets these contents too. */
#define OBJECT(name, bytes, kind, number) _Alignas(64) int name[bytes / sizeof(int)] = {kind, number}

/* A front end's callers. The shim may overwrite them, and finds them as dalsegno_callers. */
enum { FROM_C, FROM_MPIF, FROM_F08, LANGUAGES };
extern HIDDEN Caller callers[LANGUAGES];
#define c_caller callers[FROM_C]
#define mpif_caller callers[FROM_MPIF]
#define f08_caller callers[FROM_F08]

extern HIDDEN const void *const *const objects[];

int dalsegno_mpi_absent(const char *call, const char *section, const word *comm, const Caller *);
_Noreturn void dalsegno_mpi_refuse(const char *call);
word dalsegno_mpi_stage(const void *descriptor, _Bool is_written, word *staged);
void dalsegno_mpi_unstage(word staged, const void *request, const Caller *);

#endif
