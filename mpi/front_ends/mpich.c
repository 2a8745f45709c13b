/* What is particular to MPICH's binary interface. */
#include <string.h>

#include "front_end.h"
#include "sentinels.h"

static int weight_marks[2];
int *const MPI_UNWEIGHTED = &weight_marks[0], *const MPI_WEIGHTS_EMPTY = &weight_marks[1];
int *MPI_F_STATUS_IGNORE = &mpipriv1_[2], *MPI_F_STATUSES_IGNORE = mpipriv2_;
int *MPI_F08_STATUS_IGNORE = MPIR_F08_MPI_STATUS_IGNORE_OBJ, *MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
void *const MPI_T_PVAR_ALL_HANDLES = &(int){0};

Caller callers[LANGUAGES] = {
    [FROM_C] = {
        .abi = MPICH,
        .in_place = (void *)-1,
        .status_ignore = (void *)1,
        .statuses_ignore = (void *)1,
        .unweighted = &weight_marks[0],
        .weights_empty = &weight_marks[1],
    },
    [FROM_MPIF] = {
        .abi = MPICH,
        .is_fortran = 1,
        .in_place = &mpipriv1_[1],
        .bottom = &mpipriv1_[0],
        .status_ignore = &mpipriv1_[2],
        .statuses_ignore = mpipriv2_,
        .unweighted = mpifcmb5_,
        .weights_empty = mpifcmb9_,
    },
    [FROM_F08] = {
        .abi = MPICH,
        .is_fortran = 1,
        .in_place = MPIR_F08_MPI_IN_PLACE,
        .bottom = MPIR_F08_MPI_BOTTOM,
        .status_ignore = MPIR_F08_MPI_STATUS_IGNORE_OBJ,
        .statuses_ignore = MPIR_F08_MPI_STATUSES_IGNORE_OBJ,
        .unweighted = __mpi_f08_link_constants_MOD_mpi_unweighted,
        .weights_empty = __mpi_f08_link_constants_MOD_mpi_weights_empty,
    },
};
ALIAS(dalsegno_callers, callers);

/* MPI_DUP_FN. */
int MPIR_Dup_fn(int old, int key, void *extra, void *value, void **copy, int *flag) {
    *copy = value, *flag = 1;
    return 0;
}

/* mpi_f08 has these as procedures of a module. */
static void copy_status(const int *from, int *to, int *ierror) {
    memcpy(to, from, 5 * sizeof *to);
    if (ierror) *ierror = 0;
}
#define CONVERSION(name)                                       \
    ALIAS(__mpi_f08_types_MOD_mpi_status_##name, copy_status); \
    ALIAS(__mpi_f08_types_MOD_pmpi_status_##name, copy_status)
CONVERSION(f2f08);
CONVERSION(f082f);
CONVERSION(c2f08);
CONVERSION(f082c);

/* No buffer may be in a GPU's memory. */
static int no(void) { return 0; }
static int set_no(int kind, int *is_supported) { return *is_supported = 0; }
#define QUERY(name, function) ALIAS(MPIX_##name, function); ALIAS(PMPIX_##name, function)
QUERY(Query_cuda_support, no);
QUERY(Query_hip_support, no);
QUERY(Query_ze_support, no);
QUERY(GPU_query_support, set_no);

/* MPICH's own C++ library runs over this one. It names the functions that call a C++ function for us. */
void dalsegno_mpi_set_key_proxies(word key, word copy, word delete, const Caller *);
void dalsegno_mpi_set_op_proxy(word op, word proxy, const Caller *);
void dalsegno_mpi_set_errhandler_proxy(word errhandler, word proxy, const Caller *);

void MPII_Keyval_set_proxy(word key, word copy, word delete) { dalsegno_mpi_set_key_proxies(key, copy, delete, &c_caller); }
void MPII_Op_set_cxx(word op, word proxy) { dalsegno_mpi_set_op_proxy(op, proxy, &c_caller); }
void MPII_Errhandler_set_cxx(word errhandler, word proxy) { dalsegno_mpi_set_errhandler_proxy(errhandler, proxy, &c_caller); }
