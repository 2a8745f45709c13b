/* files KIND COUNT PATH: rank 0 writes so many lines, or writes or reads so many MiB, and prints the time. */
#include "bench.h"

#include <fcntl.h>

enum { MIB = 1 << 20, LINE = 64 };

static void write_pieces(const char *path, int flags, const void *piece, ssize_t length, long count) {
    int fd = open(path, O_WRONLY | O_CREAT | flags, 0644);
    while (count--) require(write(fd, piece, length) == length, "cannot write");
    close(fd);
}

static void print_lines(const char *path, long count) {
    FILE *file = fopen(path, "w");
    require(file != NULL, "cannot open");
    while (count--)
        require(fprintf(file, "step %*ld\n", LINE - 6, count) == LINE && !fflush(file), "cannot write");
    fclose(file);
}

static void read_pieces(const char *path, void *piece, long count) {
    int fd = open(path, O_RDONLY);
    while (count--) require(read(fd, piece, MIB) == MIB, "cannot read");
    close(fd);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    const char *kind = argv[1], *path = argv[3];
    long count = atol(argv[2]);
    void *piece = filled(MIB, '?');
    MPI_Barrier(MPI_COMM_WORLD);
    double began = now();
    if (rank == 0) {
        if (!strcmp(kind, "write")) write_pieces(path, O_TRUNC, piece, LINE, count);
        else if (!strcmp(kind, "append")) write_pieces(path, O_APPEND, piece, LINE, count);
        else if (!strcmp(kind, "print")) print_lines(path, count);
        else if (!strcmp(kind, "write-large")) write_pieces(path, O_TRUNC, piece, MIB, count);
        else if (!strcmp(kind, "read-large")) read_pieces(path, piece, count);
        else require(0, "no such kind");
    }
    /* The records must be safe before a message leaves, so that is part of the cost. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("seconds %f\n", now() - began);
    return MPI_Finalize();
}
