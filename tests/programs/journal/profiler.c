/* A library for a wrapper to preload. It leaves a file for each rank. */
#include <mpi.h>
#include <stdio.h>

int MPI_Finalize(void) {
    char name[32];
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sprintf(name, "profile.%d", rank);
    fclose(fopen(name, "wx"));
    return PMPI_Finalize();
}
