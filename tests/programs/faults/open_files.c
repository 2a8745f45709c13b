/* Both ranks keep files open whose names change as argv[1] says, through many snapshots. Once "hurry" exists they
 * check that their descriptors are still of the same files. */
#include "../stage.h"

static int is(char **argv, const char *way) { return !strcmp(argv[1], way); }

int main(int, char **argv) {
    start_stage();
    char letter = 0;
    int is_shared = is(argv, "shared") || is(argv, "renamed");
    int file = open(is_shared || rank == 0 ? "first" : "other", O_RDWR | O_CREAT, 0644), twin = -1;
    MPI_Barrier(WORLD);
    if (rank == 0 && is(argv, "twice")) twin = open("first", O_RDONLY);
    if (rank == 0 && is(argv, "linked")) CHECK(!link("first", "second"));
    if (rank == 0) CHECK(is(argv, "renamed") ? !rename("first", "second") : !unlink("first"));
    if (rank == 0) CHECK(!close(open("first", O_WRONLY | O_CREAT, 0644)));
    for (int stops = 0; !stops; usleep(2000)) {
        stops = !access("hurry", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &stops, 1, MPI_INT, MPI_MAX, WORLD);
        note_outside("steps", ".");
    }
    if (rank == 0) CHECK(write(file, "x", 1) == 1);
    MPI_Barrier(WORLD);
    if (rank == is_shared) {
        int reader = is_shared ? file : twin >= 0 ? twin : open("second", O_RDONLY);
        CHECK(read(reader, &letter, 1) == 1 && letter == 'x');
    }
    show("done");
    return MPI_Finalize();
}
