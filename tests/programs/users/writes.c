/* Rank 0 appends to `history`, replaces `input`, and makes a folder with a file and a link. With `spoiled`, that
 * file differs after a restart. With `varies`, it also writes its process id into a file and into a name. */
#include "../outside.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void put(const char *path, const char *mode, long value) {
    FILE *file = fopen(path, mode);
    if (!file || fprintf(file, "%ld\n", value) < 0 || fclose(file)) abort();
}

int main(int argc, char **argv) {
    int rank;
    long sum = 0, one = 1, part;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int restarted = rank == 0 && outside(SYS_mkdir, (long)"running", 0700, 0) != 0;
    for (int step = 0; step < 50; step++, sum += part) MPI_Allreduce(&one, &part, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);

    if (rank == 0) {
        outside(SYS_rmdir, (long)"running", 0, 0);
        put("history", "a", sum);
        put("draft", "w", sum);
        if (rename("draft", "input") || mkdir("out", 0777) || symlink("sum", "out/latest")) abort();
        put("out/sum", "w", sum + (strstr(argv[argc - 1], "spoiled") && restarted));
        if (strstr(argv[argc - 1], "varies")) {
            char name[32];
            sprintf(name, "log.%d", getpid());
            put(name, "w", sum);
            put("pid", "w", getpid());
        }
    }
    return MPI_Finalize();
}
