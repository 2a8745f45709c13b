/* Ranks that compete for tasks, each by a call that only one of them can win. The argument names the call. */
#include "case.h"

enum { BATCH = 8 };

static const char *call;

static int claim(long task) {
    const char *name = text("task.%ld", task), *mark = text("mark.%ld", task);
    if (!strcmp(call, "unlink")) return !unlink(name);
    if (!strcmp(call, "rename")) return !rename(name, text("%s.%d", mark, rank));
    if (!strcmp(call, "mkdir")) return !mkdir(mark, 0755);
    if (!strcmp(call, "link")) return !link(name, mark);
    if (!strcmp(call, "symlink")) return !symlink(name, mark);
    int fd = open(mark, O_WRONLY | O_CREAT | O_EXCL, 0644);
    return fd >= 0 && !close(fd);
}

/* It goes on until the file "stop" exists. */
int main(int argc, char **argv) {
    start();
    call = argv[1], played = 1;
    for (long first = 0, is_last = 0; !is_last; first += BATCH) {
        long won = 0, winners;
        for (long task = first; !rank && task < first + BATCH; task++) put(text("task.%ld", task), "w", task);
        MPI_Barrier(WORLD);
        /* The others go second, while rank 0 stands in its first call. */
        if (rank && getenv("WAIT")) await_flag("go");
        for (long task = first; task < first + BATCH; task++) won += claim(task);
        raise_flag(text("tried.%d", rank));
        MPI_Allreduce(&won, &winners, 1, MPI_LONG, MPI_SUM, WORLD);
        MUST(winners == BATCH);
        is_last = !rank && !access("stop", F_OK);
        TELL(is_last);
    }
    return finish();
}
