/* Rank 0 prints results with a timing, a date and its process id, and writes the same to `log`. Words in the argument:
 *   spoiled=N  after a restart, the Nth result is wrong (1 and 2 are printed, 3 and 4 are in the log)
 *   noisy      a printed result differs in each run
 *   bare       it also prints a number without a name, which differs in each run
 *   coarse     it prints only a result and whole seconds, which a restart makes longer
 *   mapped     it has a shared mapping of a file, so rank 0 cannot be replayed alone
 *   crashes    it fails after a restart */
#include "../outside.h"

#include <mpi.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

static const char *words;
static int restarted;

static long result(long sum, char which) {
    const char *spoiled = strstr(words, "spoiled=");
    return sum + (restarted && spoiled && spoiled[8] == which);
}

static void report(FILE *out, long sum, char first, double took) {
    time_t now = time(NULL);
    fprintf(out, "finished on %s", ctime(&now));
    fprintf(out, "sum %ld\n", result(sum, first));
    fprintf(out, "pid %d: mean %ld, took %.9f s\n", getpid(), result(sum, first + 1) - 98, took);
}

int main(int argc, char **argv) {
    int rank;
    long sum = 0, one = 1, part;
    words = argv[argc - 1];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    restarted = rank == 0 && outside(SYS_mkdir, (long)"running", 0700, 0) != 0;
    if (rank == 0 && strstr(words, "mapped")) {
        int file = open("mapped", O_RDWR | O_CREAT, 0600);
        if (ftruncate(file, 8) || mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) == MAP_FAILED) abort();
        printf("began as pid %d\n", getpid());
        fflush(stdout);
    }
    double began = MPI_Wtime();
    for (int step = 0; step < 50; step++, sum += part) MPI_Allreduce(&one, &part, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    double took = MPI_Wtime() - began;

    if (rank == 0) {
        outside(SYS_rmdir, (long)"running", 0, 0);
        if (restarted && strstr(words, "crashes")) return 3;
        if (strstr(words, "coarse")) {
            printf("sum %ld in %d s\n", sum, restarted ? 99 : (int)took);
            return MPI_Finalize();
        }
        FILE *log = fopen("log", "w");
        report(stdout, sum, '1', took);
        report(log, sum, '3', took);
        fclose(log);
        if (strstr(words, "noisy")) printf("energy %.9f\n", took);
        if (strstr(words, "bare")) printf("= %.9f\n", took);
    }
    return MPI_Finalize();
}
