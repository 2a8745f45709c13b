/* No checkpoint calls, and files that grow by a line in each step: appends STEP...
 *
 * Rank 1 is killed once at each STEP, and its agent too if that is written STEP+agent. */
#include "../stage.h"

#include <fcntl.h>

#define STEPS 60

/* A new file gets a heading. */
static void add_line(const char *name, int owner, int step) {
    char path[32];
    sprintf(path, "%s-%d", name, owner);
    int is_new = access(path, F_OK) != 0;
    FILE *file = fopen(path, "a");
    fprintf(file, "%s%d\n", is_new ? "step\n" : "", step);
    EQUAL(fclose(file), 0);
}

/* As Fortran's position='append' does. */
static void add_line_by_seeking(int step) {
    char text[32];
    sprintf(text, "sought-%d", rank);
    int file = open(text, O_RDWR | O_CREAT, 0600);
    lseek(file, 0, SEEK_END);
    CHECK(write(file, text, sprintf(text, "%d\n", step)) > 0);
    close(file);
}

static void add_line_by_fdopen(int step) {
    FILE *file = fdopen(open(rank ? "adopted-1" : "adopted-0", O_WRONLY | O_CREAT, 0600), "a");
    fprintf(file, "%d\n", step);
    EQUAL(fclose(file), 0);
}

static void add_line_by_position(int step) {
    char text[32];
    int file = open(rank ? "placed-1" : "placed-0", O_WRONLY | O_CREAT, 0600);
    CHECK(pwrite(file, text, sprintf(text, "%d\n", step), lseek(file, 0, SEEK_END)) > 0);
    close(file);
}

/* As a trajectory file is written: a frame at the end, and the count of frames at the start. */
static void add_frame(FILE *file, int step) {
    fseek(file, 0, SEEK_SET);
    fprintf(file, "%3d frames\n", step + 1);
    fseek(file, 0, SEEK_END);
    fprintf(file, "frame %d at %ld\n", step, ftell(file));
    fflush(file);
}

/* Both ranks write to one file, by turns. */
static void add_line_in_turn(FILE *file, int step) {
    for (int turn = 0; turn < size; turn++) {
        if (turn == rank) fseek(file, 0, SEEK_END), fprintf(file, "%d of %d\n", step, rank), fflush(file);
        MPI_Barrier(WORLD);
    }
}

int main(int argc, char **argv) {
    FILE *early = fopen("early", "a");
    start();
    FILE *frames = fopen(rank ? "frames-1" : "frames-0", "wb");
    FILE *turns = fdopen(open("turns", O_RDWR | O_CREAT, 0600), "r+");
    for (int step = 0; step < STEPS; step++) {
        add_line("every", rank, step);
        add_line_by_seeking(step);
        add_line_by_fdopen(step);
        add_line_by_position(step);
        add_frame(frames, step);
        add_line_in_turn(turns, step);
        if (rank == 1) fprintf(early, "%d\n", step), fflush(early);
        if (step >= 30) add_line("late", rank, step);
        if (step >= 50) add_line("common", 0, step);
        MPI_Barrier(WORLD);
        for (int i = 1; i < argc && rank == 1; i++) {
            char flag[32];
            sprintf(flag, "killed-%d", i);
            if (atoi(argv[i]) != step || is_raised(flag)) continue;
            raise_flag(flag);
            if (strstr(argv[i], "+agent")) kill(getppid(), SIGKILL);
            raise(SIGKILL);
        }
    }
    return MPI_Finalize();
}
