/* Each rank keeps a file on its node's own disk, closed. Once the test has acted, rank 1 does what its argument says. */
#include "case.h"

#define PART "/run/cluster/local/part"

static void keeps_a_file(void) {
    put(text(PART "-%d", rank), "w", rank);
    MUST(!rename(text(PART "-%d", rank), PART));
    for (int goes_on = 0; !goes_on; usleep(1000)) {
        if (rank == 1) raise_flag("paused");
        goes_on = !access("go", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &goes_on, 1, MPI_INT, MPI_MIN, WORLD);
    }
}

static void appends(void) { if (rank == 1) put(PART, "a", 2), printf("sum %ld\n", get(PART)); }
static void has_a_child_read(void) { MUST(rank != 1 || system("cat " PART) >= 0); }
static void has_a_child_list(void) { MUST(rank != 1 || system("cat " PART "*") >= 0); }
static void removes(void) { MUST(rank != 1 || !system("rm -f " PART)); }
static void reads_what_is_staged(void) { if (rank == 1) printf("%ld\n", get("/run/cluster/local/staged")); }
static void writes_anew(void) { if (rank == 1) put(PART, "w", 5), MUST(!system("cat " PART " && rm " PART)), get(PART); }

int main(int argc, char **argv) {
    start();
    keeps_a_file();
    CASE(appends);
    CASE(has_a_child_read);
    CASE(has_a_child_list);
    CASE(removes);
    CASE(reads_what_is_staged);
    CASE(writes_anew);
    MPI_Barrier(WORLD);
    return finish();
}
