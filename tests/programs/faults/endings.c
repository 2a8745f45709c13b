/* Ways for a job to end badly. The other ranks wait for rank 1, which never comes. */
#include "../stage.h"

static void aborts(void) {
    if (rank == 1) printf("last words\n"), MPI_Abort(WORLD, 42);
}

static void aborts_with_zero(void) {
    if (rank == 1) MPI_Abort(WORLD, 0);
}

static void sends_to_no_rank(void) {
    if (rank == 1) MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD);
}

static void puts_outside_an_epoch(void) {
    MPI_Win window;
    MPI_Win_create(&rank, sizeof rank, 1, MPI_INFO_NULL, WORLD, &window);
    if (rank == 1) MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
}

static void opens_a_missing_file(void) {
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    if (rank == 1) MPI_File_open(MPI_COMM_SELF, "missing", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
}

static void check_unsupported(int code, const char *call) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    EQUAL(class_of(code), MPI_ERR_UNSUPPORTED_OPERATION);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, call));
}

/* This one ends well. */
static void asks_what_is_supported(void) {
    MPI_Comm comm;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    check_unsupported(MPI_Comm_connect("port", MPI_INFO_NULL, 0, WORLD, &comm), "MPI_Comm_connect");
    check_unsupported(MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &comm, MPI_ERRCODES_IGNORE),
                      "MPI_Comm_spawn");
}

int main(int argc, char **argv) {
    int played = 0, provided;
    if (!strcmp(argv[1], "never_starts")) MPI_Barrier(WORLD);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    EQUAL(provided, MPI_THREAD_MULTIPLE);
    find_place();
    PLAY(aborts);
    PLAY(aborts_with_zero);
    PLAY(sends_to_no_rank);
    PLAY(puts_outside_an_epoch);
    PLAY(opens_a_missing_file);
    PLAY(asks_what_is_supported);
    CHECK(played);
    return MPI_Finalize();
}
