/* Preloaded under a peer, it copies what a program sends into a ring, as a plain log would.
 * It copies one block of a collective for each other rank, or one for all where they get the same. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { RING = 128 << 20 };

static size_t kept;

static void keep(const void *sent, long count, MPI_Datatype type) {
    static char *ring;
    static size_t end;
    int size;
    MPI_Aint lower, extent;
    PMPI_Type_size(type, &size), PMPI_Type_get_true_extent(type, &lower, &extent);
    size_t bytes = count * size;
    if (!ring) madvise(ring = aligned_alloc(2 << 20, RING), RING, MADV_HUGEPAGE);
    if (size != extent || bytes > RING || !sent) return;
    if (end + bytes > RING) end = 0;
    memcpy(ring + end, (const char *)sent + lower, bytes);
    end += bytes, kept += bytes;
}

static int ranks_of(MPI_Comm comm) {
    int size;
    return PMPI_Comm_size(comm, &size), size;
}

static int rank_in(MPI_Comm comm) {
    int rank;
    return PMPI_Comm_rank(comm, &rank), rank;
}

__attribute__((destructor)) static void report(void) {
    if (kept) printf("kept %zu\n", kept);
}

/* Fortran's bindings call the second name. */
#define KEEPING(name, parameters, arguments, copy)                  \
    int PMPI_##name parameters {                                    \
        static int(*real) parameters;                               \
        if (!real) real = dlsym(RTLD_NEXT, "PMPI_" #name);          \
        if (ranks_of(comm) > 1) copy;                               \
        return real arguments;                                      \
    }                                                               \
    int MPI_##name parameters __attribute__((alias("PMPI_" #name)));

KEEPING(Send, (const void *out, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm),
        (out, count, type, to, tag, comm), keep(out, count, type))
KEEPING(Isend, (const void *out, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request),
        (out, count, type, to, tag, comm, request), keep(out, count, type))
KEEPING(Sendrecv,
        (const void *out, int count, MPI_Datatype type, int to, int tag, void *in, int room, MPI_Datatype its, int from,
         int wanted, MPI_Comm comm, MPI_Status *status),
        (out, count, type, to, tag, in, room, its, from, wanted, comm, status), keep(out, count, type))
KEEPING(Bcast, (void *data, int count, MPI_Datatype type, int root, MPI_Comm comm), (data, count, type, root, comm),
        keep(data, rank_in(comm) == root ? count : 0, type))
KEEPING(Allreduce, (const void *out, void *in, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
        (out, in, count, type, op, comm), keep(out == MPI_IN_PLACE ? in : out, count, type))
KEEPING(Reduce, (const void *out, void *in, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),
        (out, in, count, type, op, root, comm), keep(out, rank_in(comm) == root ? 0 : count, type))
KEEPING(Alltoall, (const void *out, int count, MPI_Datatype type, void *in, int room, MPI_Datatype its, MPI_Comm comm),
        (out, count, type, in, room, its, comm), keep(out == MPI_IN_PLACE ? in : out, (long)room * (ranks_of(comm) - 1), its))
