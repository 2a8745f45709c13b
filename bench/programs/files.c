/* files KIND COUNT PATH [bound]: rank 0 writes so many lines, writes, overwrites or reads so many MiB, or makes and removes
 * so many files, and prints the time. With `bound` it also does the least that any journal must: it looks at
 * each byte once, and asks where each append goes. */
#include "bench.h"

#include <fcntl.h>
#include <sys/syscall.h>

enum { MIB = 1 << 20, LINE = 64 };

static int is_bound;

static void look_at(const void *bytes, size_t length) { require(!memchr(bytes, 0, length), "a zero byte"); }

static void write_pieces(const char *path, int flags, const void *piece, ssize_t length, long count) {
    int fd = open(path, O_WRONLY | O_CREAT | flags, 0644);
    while (count--) {
        if (is_bound && flags == O_APPEND) syscall(SYS_lseek, fd, 0, SEEK_END);
        require(write(fd, piece, length) == length, "cannot write");
        if (is_bound) look_at(piece, length);
    }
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
    while (count--) {
        require(read(fd, piece, MIB) == MIB, "cannot read");
        if (is_bound) look_at(piece, MIB);
    }
    close(fd);
}

static void make_and_remove(const char *path, long count) {
    while (count--) require(!close(open(path, O_WRONLY | O_CREAT | O_EXCL, 0644)) && !unlink(path), "cannot create");
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    const char *kind = argv[1], *path = argv[3];
    long count = atol(argv[2]);
    is_bound = argc > 4;
    void *piece = filled(MIB, '?');
    MPI_Barrier(MPI_COMM_WORLD);
    double began = now();
    if (rank == 0) {
        if (!strcmp(kind, "write")) write_pieces(path, O_TRUNC, piece, LINE, count);
        else if (!strcmp(kind, "append")) write_pieces(path, O_APPEND, piece, LINE, count);
        else if (!strcmp(kind, "print")) print_lines(path, count);
        else if (!strcmp(kind, "write-large")) write_pieces(path, O_TRUNC, piece, MIB, count);
        else if (!strcmp(kind, "rewrite-large")) write_pieces(path, 0, piece, MIB, count);
        else if (!strcmp(kind, "read-large")) read_pieces(path, piece, count);
        else if (!strcmp(kind, "names")) make_and_remove(path, count);
        else require(0, "no such kind");
    }
    /* The records must be safe before a message leaves, so that is part of the cost. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("seconds %f\n", now() - began);
    return MPI_Finalize();
}
