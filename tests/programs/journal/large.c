/* Large files, which rank 0 reads or writes in pieces of the given size. */
#include "case.h"

static char piece[MIB];
static size_t length;

/* Nothing is sent before the death, so no message can give a changed input away. */
static void reads(void) {
    long sum = 0;
    int fd = rank ? -1 : open("mesh.dat", O_RDONLY);
    for (ssize_t got; !rank && (got = read(fd, piece, length));) {
        MUST(got > 0);
        sum += got + piece[0];
    }
    EACH_STEP if (step == FATAL_STEP && !rank) wait_for_the_test();
    total(sum);
}

static void writes(void) {
    int fd = rank ? -1 : open("field.dat", O_WRONLY | O_CREAT, 0644);
    for (size_t at = 0; !rank && at < 256 * MIB; at += length) {
        memset(piece, at / MIB, length);
        MUST(write(fd, piece, length) == (ssize_t)length);
    }
    EACH_STEP;
}

int main(int argc, char **argv) {
    start();
    length = atol(argv[2]);
    CASE(reads);
    CASE(writes);
    return finish();
}
