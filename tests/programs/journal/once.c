/* Calls that fail or do harm if they are made twice, or not at all. */
#include "case.h"

int main(void) {
    start();
    played = 1;
    int log = rank ? -1 : open("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
    for (int step = 0; step < 6; step++) {
        if (!rank) {
            int fd = open("next", O_WRONLY | O_CREAT | O_EXCL, 0644);
            write_line(fd, step);
            MUST(!close(fd) && !mkdir(text("step.%d", step), 0755));
            MUST(!link("next", text("step.%d/new", step)) && !symlink("new", text("step.%d/alias", step)));
            MUST(!rename("out", text("step.%d/old", step)) && !rename("next", "out"));
            put("busy", "w", step);
            MUST(!unlink("busy"));
            write_line(log, step);
        }
        MPI_Barrier(WORLD);
    }
    return finish();
}
