/* stencil MIB STEPS: a stencil on a ring with no checkpoint calls. Each step rewrites all of a rank's memory. */
#include "bench.h"

enum { HALO = 1 << 13 };

int main(int argc, char **argv) {
    start(&argc, &argv);
    size_t count = ((size_t)atoi(argv[1]) << 20) / sizeof(double);
    int steps = atoi(argv[2]), left = (rank + size - 1) % size, right = (rank + 1) % size;
    double *cells = (double *)filled((count + 2 * HALO) * sizeof(double), 0), sum = 0;
    for (size_t at = 0; at < count; at++) cells[HALO + at] = (at * 31 + rank) % 101;
    for (int step = 0; step < steps; step++) {
        MPI_Sendrecv(cells + HALO, HALO, MPI_DOUBLE, left, 0, cells + HALO + count, HALO, MPI_DOUBLE, right, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(cells + count, HALO, MPI_DOUBLE, right, 1, cells, HALO, MPI_DOUBLE, left, 1, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        double before = cells[HALO - 1];
        for (size_t at = HALO; at < HALO + count; at++) {
            double own = cells[at];
            cells[at] = 0.5 * own + 0.25 * (before + cells[at + 1]);
            before = own;
        }
    }
    for (size_t at = 0; at < count; at++) sum += cells[HALO + at];
    if (rank == 0) printf("sum %.17g\n", sum);
    return MPI_Finalize();
}
