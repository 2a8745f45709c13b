/* The variables that stand for MPI_IN_PLACE and its like in Fortran. Only their addresses matter. */
#ifndef SENTINEL
#define SENTINEL(type, name, length) extern type name[length];
#endif

/* MPICH's mpif.h. The first has MPI_BOTTOM, MPI_IN_PLACE and MPI_STATUS_IGNORE. */
SENTINEL(int, mpipriv1_, 7)
SENTINEL(int, mpipriv2_, 6)
SENTINEL(char, mpiprivc_, 2)
SENTINEL(int, mpifcmb5_, 1)
SENTINEL(int, mpifcmb9_, 1)
SENTINEL(int, mpifcmba_, 1)

/* MPICH's mpi_f08. */
SENTINEL(int, MPIR_F08_MPI_BOTTOM, 1)
SENTINEL(int, MPIR_F08_MPI_IN_PLACE, 1)
SENTINEL(int, MPIR_F08_MPI_STATUS_IGNORE_OBJ, 5)
SENTINEL(int, MPIR_F08_MPI_STATUSES_IGNORE_OBJ, 5)
SENTINEL(int, __mpi_f08_link_constants_MOD_mpi_unweighted, 1)
SENTINEL(int, __mpi_f08_link_constants_MOD_mpi_weights_empty, 1)
SENTINEL(int, __mpi_f08_link_constants_MOD_mpi_errcodes_ignore, 1)
SENTINEL(int, __mpi_f08_link_constants_MOD_mpi_buffer_automatic, 1)
SENTINEL(char, __mpi_f08_link_constants_MOD_mpi_argv_null, 1)
SENTINEL(char, __mpi_f08_link_constants_MOD_mpi_argvs_null, 1)

/* Open MPI's, in all its bindings. */
SENTINEL(int, mpi_fortran_bottom_, 1)
SENTINEL(int, mpi_fortran_in_place_, 1)
SENTINEL(int, mpi_fortran_status_ignore_, 6)
SENTINEL(int, mpi_fortran_statuses_ignore_, 6)
SENTINEL(int, mpi_fortran_unweighted_, 1)
SENTINEL(int, mpi_fortran_weights_empty_, 1)
SENTINEL(int, mpi_fortran_errcodes_ignore_, 1)
SENTINEL(char, mpi_fortran_argv_null_, 1)
SENTINEL(char, mpi_fortran_argvs_null_, 1)
