/* Makes calls that are not supported, and hides their errors as a library would. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int failed = 0, error_class;
    char port[MPI_MAX_PORT_NAME];
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int trial = 0; trial < 3; trial++) {
        MPI_Error_class(MPI_Open_port(MPI_INFO_NULL, port), &error_class);
        failed += error_class == MPI_ERR_UNSUPPORTED_OPERATION;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    printf("%d failed\n", failed);
    return MPI_Finalize();
}
