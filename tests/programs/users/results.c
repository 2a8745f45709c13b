/* A result that is `steady`, or `noisy` in its last digits, or `spoiled` by a restart of rank 0, or that
 * `hangs` after one. Rank 0 writes it to result.txt, and also prints it if a second argument is given. */
#include "../outside.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    double sum = 0, one = 1, part;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int restarted = rank == 0 && outside(SYS_mkdir, (long)"running", 0700, 0) != 0;
    for (int step = 0; step < 50; step++, sum += part) MPI_Allreduce(&one, &part, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    if (rank == 0) {
        outside(SYS_rmdir, (long)"running", 0, 0);
        while (restarted && !strcmp(argv[1], "hangs")) pause();
        if (!strcmp(argv[1], "noisy")) sum += getpid() * 1e-13;
        if (!strcmp(argv[1], "spoiled")) sum += restarted;
        FILE *result = fopen("result.txt", "w");
        fprintf(result, "sum %.14f\n", sum);
        fclose(result);
        if (argc > 2) printf("sum %.14f\n", sum);
    }
    return MPI_Finalize();
}
