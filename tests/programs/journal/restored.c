/* What programs with checkpoint calls do to their files after `restore`, and never did in their first life. */
#include "case.h"

#include <dalsegno.h>
#include <pthread.h>
#include <sys/wait.h>

static struct {
    long step, offset;
} state;

static int restore(void) {
    int restored;
    MUST(!dalsegno_protect(0, &state, sizeof state) && !dalsegno_restore(&restored));
    return restored;
}

static void next_step(void) {
    end_step(state.step++);
    MUST(state.step % 10 || !dalsegno_checkpoint());
}

/* It dies with no library call since the checkpoint. */
static void truncates_to_its_saved_offset(void) {
    int fd = open(text("out.%d", rank), O_WRONLY | O_CREAT, 0644);
    if (restore()) MUST(!ftruncate(fd, state.offset) && lseek(fd, state.offset, SEEK_SET) == state.offset);
    for (; state.step < STEPS; next_step()) {
        write_line(fd, state.step);
        state.offset = lseek(fd, 0, SEEK_CUR);
        if (state.step == 40) die_once();
    }
}

static void opens_at_first_use(void) {
    FILE *file = NULL;
    for (restore(); state.step < STEPS; next_step()) {
        MPI_Barrier(WORLD);
        if (!file) file = fopen(text("out.%d", rank), "w");
        MUST(fprintf(file, "%ld\n", state.step) > 0 && !fflush(file));
    }
}

static void sums_up_its_appends(void) {
    long sum = restore() ? get(text("out.%d", rank)) : 0;
    for (; state.step < STEPS; next_step()) put(text("out.%d", rank), "a", state.step), sum += state.step;
    total(sum);
}

static void measures_its_open_file(void) {
    struct stat about;
    int fd = open(text("out.%d", rank), O_WRONLY | O_CREAT, 0644), restored = restore();
    long sum = restored ? get(text("out.%d", rank)) : 0;
    MUST(!restored || (!stat(text("out.%d", rank), &about) && about.st_size == state.offset));
    for (; state.step < STEPS; next_step()) {
        write_line(fd, state.step);
        sum += state.step, state.offset = lseek(fd, 0, SEEK_CUR);
    }
    total(sum);
}

static void reads_what_it_has_replaced(void) {
    if (restore()) get(text("out.%d", rank));
    for (; state.step < STEPS; next_step()) {
        put(text("draft.%d", rank), "w", state.step);
        MUST(!rename(text("draft.%d", rank), text("out.%d", rank)));
    }
}

static void *write_step(void *file) { return fprintf(file, "%ld\n", state.step), fflush(file), NULL; }

/* Its writer has ended before each checkpoint. */
static void leaves_the_writing(int to_a_child) {
    FILE *file = fopen(text("out.%d", rank), restore() ? "a" : "w");
    for (pthread_t thread; state.step < STEPS; next_step()) {
        if (state.step % 10 != 9) continue;
        if (!to_a_child) MUST(!pthread_create(&thread, NULL, write_step, file) && !pthread_join(thread, NULL));
        else if (fork()) MUST(wait(NULL) > 0);
        else write_step(file), _exit(0);
    }
}

static void leaves_the_writing_to_a_thread(void) { leaves_the_writing(0); }
static void leaves_the_writing_to_a_child(void) { leaves_the_writing(1); }

int main(int argc, char **argv) {
    start();
    CASE(truncates_to_its_saved_offset);
    CASE(opens_at_first_use);
    CASE(sums_up_its_appends);
    CASE(measures_its_open_file);
    CASE(reads_what_it_has_replaced);
    CASE(leaves_the_writing_to_a_thread);
    CASE(leaves_the_writing_to_a_child);
    return finish();
}
