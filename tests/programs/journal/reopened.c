/* Files that are open when rank 0 dies, and are no longer where they were opened. */
#include "case.h"

#include <dalsegno.h>

/* Each step reads what the one before wrote. */
static void tally_in(int fd) {
    long tally = 0;
    EACH_STEP {
        MUST(pread(fd, &tally, sizeof tally, 0) == (step ? sizeof tally : 0));
        tally += step;
        MUST(pwrite(fd, &tally, sizeof tally, 0) == sizeof tally);
    }
    total(tally);
}

static void scratch(void) { tally_in(fileno(tmpfile())); }

static void unlinked(void) {
    int fd = open(text("scratch.%d", rank), O_RDWR | O_CREAT, 0644);
    MUST(!unlink(text("scratch.%d", rank)));
    put(text("scratch.%d", rank), "w", 7);
    tally_in(fd);
}

static void rotated_by(int mover) {
    int fd = rank ? -1 : open("log", O_WRONLY | O_CREAT, 0644);
    EACH_STEP {
        if (!rank) write_line(fd, step);
        if (step == 20 && rank == mover) MUST(!rename("log", "log.old")), put("log", "w", -1);
    }
}

static void renamed(void) { rotated_by(0); }
static void renamed_by_another_rank(void) { rotated_by(1); }

static void folder_renamed(void) {
    MUST(rank || !mkdir("running", 0755));
    int fd = rank ? -1 : open("running/log", O_WRONLY | O_CREAT, 0644);
    EACH_STEP if (!rank) {
        write_line(fd, step);
        if (step != 20) continue;
        MUST(!rename("running", "kept") && !mkdir("running", 0755));
        put("running/log", "w", -1);
    }
}

static void working_folder_renamed(void) {
    MUST(rank || (!mkdir("running", 0755) && !chdir("running")));
    EACH_STEP if (!rank) {
        put("log", "a", step);
        if (step == 20) MUST(!rename("../running", "../kept") && !mkdir("../running", 0755));
    }
}

static void input_replaced(void) {
    int fd = open("out", O_RDONLY);
    EACH_STEP {
        char letter;
        MUST(pread(fd, &letter, 1, step % 8) == 1);
        if (!rank) printf("%c\n", letter);
        if (step == 20 && rank == 1) put("new", "w", 123456789), MUST(!rename("new", "out"));
    }
}

static void many_files(void) {
    int fds[320];
    for (int i = 0; !rank && i < 320; i++) fds[i] = open(text("held.%d", i), O_WRONLY | O_CREAT, 0644);
    EACH_STEP if (!rank) {
        for (int i = step % 5; i < 320; i += 5) write_line(fds[i], step);
        if (step == FATAL_STEP) wait_for_the_test();
    }
}

/* Neither file is protected, and only start-up opens them. */
static void created_before_a_checkpoint(void) {
    int step = 0;
    FILE *stream = fopen(text("stream.%d", rank), "w");
    int fd = open(text("plain.%d", rank), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    fputs("heading\n", stream), fflush(stream);
    MUST(!dalsegno_protect(0, &step, sizeof step) && !dalsegno_restore(NULL));
    while (step < STEPS) {
        fprintf(stream, "%d\n", step), fflush(stream);
        write_line(fd, step);
        end_step(step++);
        MUST(step % 10 || !dalsegno_checkpoint());
    }
}

/* The restored rank opens the file in a way that its first life never did. */
static void protected_and_opened_after_restore(void) {
    int step = 0, restored;
    MUST(!dalsegno_protect(0, &step, sizeof step) && !dalsegno_protect_file(text("history.%d", rank)));
    MUST(!dalsegno_restore(&restored));
    FILE *history = fopen(text("history.%d", rank), restored ? "a" : "w");
    while (step < STEPS) {
        fprintf(history, "%d\n", step), fflush(history);
        put(text("unprotected.%d", rank), "a", step);
        end_step(step++);
        MUST(step % 10 || !dalsegno_checkpoint());
    }
}

int main(int argc, char **argv) {
    start();
    CASE(scratch);
    CASE(unlinked);
    CASE(renamed);
    CASE(renamed_by_another_rank);
    CASE(folder_renamed);
    CASE(working_folder_renamed);
    CASE(input_replaced);
    CASE(many_files);
    CASE(created_before_a_checkpoint);
    CASE(protected_and_opened_after_restore);
    return finish();
}
