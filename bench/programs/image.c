/* image MIB NOTE: one rank fills so much memory, waits for its next snapshot, and kills itself. Its successor prints
 * how long the snapshot and the restart took. NOTE is a file that is not recorded. */
#include "bench.h"

#include <signal.h>

/* No call takes so long without writing an image. */
static const double LEAST_PAUSE = 0.005;

static long real_id(void) {
    long id = SYS_getpid;
    __asm__ volatile("syscall" : "+a"(id) : : "rcx", "r11", "memory");
    return id;
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    size_t bytes = (size_t)atoi(argv[1]) << 20;
    unsigned char *state = filled(bytes, 1);
    long first = real_id();
    double taking = 0, killed;
    for (int found; taking < LEAST_PAUSE && real_id() == first; usleep(100)) {
        double began = now();
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        taking = now() - began;
    }
    double restored = now();
    FILE *note = fopen(argv[2], real_id() == first ? "w" : "r");
    if (real_id() == first) {
        /* The line is sealed meanwhile. */
        sleep(2);
        require(note && fprintf(note, "%f %f", taking, now()) > 0 && !fclose(note), "cannot write");
        raise(SIGKILL);
    }
    require(note && fscanf(note, "%lf %lf", &taking, &killed) == 2 && state[bytes - 1] == 1, "is not restored");
    printf("taking %f\nrestoring %f\n", taking, restored - killed);
    return MPI_Finalize();
}
