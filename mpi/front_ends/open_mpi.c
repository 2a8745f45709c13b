/* What is particular to Open MPI's binary interface. */
#include "front_end.h"
#include "sentinels.h"

int *MPI_F_STATUS_IGNORE = mpi_fortran_status_ignore_, *MPI_F_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;
int *MPI_F08_STATUS_IGNORE = mpi_fortran_status_ignore_, *MPI_F08_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;

/* The header declares it, but names no handle after it. */
OBJECT(ompi_mpi_ldblcplex, 512, -1, -1);

#define FORTRAN_CALLER                                                                                     \
    {                                                                                                      \
        .abi = OPEN_MPI, .is_fortran = 1, .in_place = mpi_fortran_in_place_, .bottom = mpi_fortran_bottom_, \
        .status_ignore = mpi_fortran_status_ignore_, .statuses_ignore = mpi_fortran_statuses_ignore_,      \
        .unweighted = mpi_fortran_unweighted_, .weights_empty = mpi_fortran_weights_empty_,                \
    }

Caller callers[LANGUAGES] = {
    [FROM_C] = {.abi = OPEN_MPI, .in_place = (void *)1, .unweighted = (void *)2, .weights_empty = (void *)3, .objects = objects},
    [FROM_MPIF] = FORTRAN_CALLER,
    [FROM_F08] = FORTRAN_CALLER,
};
ALIAS(dalsegno_callers, callers);

static int copy_value(void *old, int key, void *extra, void *value, void **copy, int *flag) {
    *copy = value, *flag = 1;
    return 0;
}
static int copy_nothing(void *old, int key, void *extra, void *value, void **copy, int *flag) { return *flag = 0; }
static int zero(void) { return 0; }

#define CALLBACKS(holder)                                    \
    ALIAS(OMPI_C_##holder##_DUP_FN, copy_value);             \
    ALIAS(OMPI_C_##holder##_NULL_COPY_FN, copy_nothing);     \
    ALIAS(OMPI_C_##holder##_NULL_DELETE_FN, zero)
CALLBACKS(MPI);
CALLBACKS(MPI_COMM);
CALLBACKS(MPI_TYPE);
CALLBACKS(MPI_WIN);

/* No buffer may be in a GPU's memory. */
ALIAS(MPIX_Query_cuda_support, zero);
ALIAS(MPIX_Query_rocm_support, zero);

/* Open MPI's own C++ library runs over this one. Most of it calls the C interface. */
void dalsegno_mpi_set_op_proxy(word op, word function, const Caller *);
void ompi_op_set_cxx_callback(word op, word function) { dalsegno_mpi_set_op_proxy(op, function, &c_caller); }

/* The rest would go on to read Open MPI's own structures. */
void ompi_attr_create_keyval(void) { dalsegno_mpi_refuse("Create_keyval of Open MPI's C++ classes"); }
void ompi_errhandler_create(void) { dalsegno_mpi_refuse("Create_errhandler of Open MPI's C++ classes"); }
void ompi_errhandler_invoke(void) { dalsegno_mpi_refuse("Call_errhandler of Open MPI's C++ classes"); }
int ompi_errcode_intern_lastused;
word ompi_errcodes_intern[15], ompi_registered_datareps[8];
