/* Cases for deploy/test-nfs. Each node has a cache of its own. SERVER is the same folder past every cache, and
 * the journal leaves it alone. */
#include "case.h"

#include <pthread.h>

static const char *on_server(const char *name) { return text("%s/%s", getenv("SERVER"), name); }

static void expect(int fd, off_t at, const char *wanted) {
    char found[64] = "";
    MUST(pread(fd, found, strlen(wanted), at) > 0 && !strcmp(found, wanted));
}

static void expect_size(MPI_File file, MPI_Offset wanted) {
    MPI_Offset found;
    MUST(!MPI_File_sync(file) && !MPI_Barrier(WORLD) && !MPI_File_sync(file));
    MUST(!MPI_File_get_size(file, &found) && found == wanted && !MPI_Barrier(WORLD));
}

static void parallel_io(void) {
    MPI_File file;
    MUST(access("shared", F_OK) && !MPI_Barrier(WORLD));
    MUST(!MPI_File_open(WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    expect_size(file, 0);
    MUST(!rank || !MPI_File_write_at(file, 0, "first", 5, MPI_CHAR, MPI_STATUS_IGNORE));
    expect_size(file, 5);
    MUST(!MPI_File_preallocate(file, MIB + 3));
    expect_size(file, MIB + 3);
    MUST(!MPI_File_close(&file));
    expect(open(on_server("shared"), O_RDONLY), 0, "first");
}

/* The undo log keeps the old file, so the other node is not told that it is gone. */
static void replace(const char *name) {
    MUST(get(name) == 1 && !MPI_Barrier(WORLD));
    if (!rank) put("draft", "w", 2), MUST(!rename("draft", name));
    MUST(!MPI_Barrier(WORLD));
}

static void *expect_new(void *name) { return MUST(get(name) == 2), NULL; }

static void replaced(void) {
    pthread_t thread;
    replace("input"), expect_new("input");
    replace("for-a-thread"), MUST(!pthread_create(&thread, NULL, expect_new, "for-a-thread") && !pthread_join(thread, NULL));
    replace("for-a-child"), MUST(!system("read value <for-a-child && [ $value = 2 ]"));
}

/* Someone else fills the file once the rank has seen it empty. The rollback must leave that. */
static void grown_elsewhere(void) {
    int fd = open("empty", O_WRONLY);
    if (!rank && raise_flag("grown")) put(on_server("empty"), "w", 7);
    MUST(rank || pwrite(fd, "8\n", 2, 2) == 2);
    MUST(!close(fd));
    EACH_STEP {}
    MUST(get(on_server("empty")) == 15);
}

static int early_file;

static void scratch(void) {
    EACH_STEP {
        write_line(early_file, step);
        expect(early_file, 0, "early\n0\n");
    }
}

/* The server is full, and says so only when the first snapshot has the file synced. */
static void refused(void) {
    MUST(fsync(early_file) < 0 && errno == ENOSPC);
    MUST(close(early_file) < 0 && errno == ENOSPC);
}

/* The node is lost at the pause. The test may take the first write out of the file, as if it had never been sent. */
static void unsent(void) {
    int fd = rank ? open("results", O_RDWR | O_CREAT, 0600) : -1;
    if (rank) {
        MUST(pwrite(fd, "one", 3, 0) == 3 && pwrite(fd, "two", 3, 8192) == 3 && !fsync(fd));
        /* The buddy has the journal up to here when this returns. */
        MUST(!mkdir("written", 0700));
        wait_for_the_test();
        MUST(!close(fd));
    }
    MPI_Barrier(WORLD);
    expect(open(on_server("results"), O_RDONLY), 0, "one");
}

int main(int argc, char **argv) {
    MUST(argc == 2);
    int is_scratch = !strcmp(argv[1], "scratch");
    if (is_scratch || !strcmp(argv[1], "refused")) {
        const char *name = text("early-%s", getenv("PMI_RANK"));
        early_file = open(name, O_RDWR | O_CREAT, 0600);
        MUST(!(is_scratch && unlink(name)) && write(early_file, "early\n", 6) == 6);
    }
    start();
    CASE(parallel_io);
    CASE(replaced);
    CASE(grown_elsewhere);
    CASE(scratch);
    CASE(refused);
    CASE(unsent);
    return finish();
}
