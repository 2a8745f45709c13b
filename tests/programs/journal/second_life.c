/* Ranks that can tell their second life from their first, by what the journal leaves alone. */
#include "case.h"

#include <pthread.h>

static void print_steps(const char *first_life, const char *second_life) {
    EACH_STEP if (!rank) {
        printf("step %d\n", step);
        if (step == 20) fputs(is_raised("died") ? second_life : first_life, stdout);
    }
}

static void fewer_lines(void) { print_steps("first\nfirst again\n", ""); }
static void other_lines(void) { print_steps("first\n", "second\n"); }
static void more_lines(void) { print_steps("", "second\n"); }

/* Its sum is that of the terms of one life. */
static void other_numbers(void) {
    long sum = 0;
    EACH_STEP if (!rank) {
        long term = step + (step == 40 && is_raised("died"));
        sum += term;
        printf("term %ld\n", term);
    }
    if (!rank) printf("sum %ld\n", sum);
}

static void *print_line(void *line) { return fputs(line, stdout), NULL; }

static void racing_threads(void) {
    EACH_STEP for (int turn = 0; !rank && turn < 2; turn++) {
        pthread_t thread;
        const char *line = text("%s %d\n", turn == is_raised("died") ? "left" : "right", step);
        MUST(!pthread_create(&thread, NULL, print_line, (void *)line) && !pthread_join(thread, NULL));
    }
}

/* Its wrapper has made these. */
static void takes_what_was_staged(void) {
    EACH_STEP if (!rank && step == 2) {
        MUST(!rename("todo", "done") && !remove("input") && !system("rm -r scratch") && !rename("stage", "staged"));
    }
}

/* Once rank 0 is back, rank 1 takes the folder and the file that its wrapper has made again. */
static void makes_its_own_where_one_was_staged(void) {
    EACH_STEP {
        if (!rank && step == 2) MUST(!rename("stage", "staged") && !remove("todo"));
        if (rank != 1 || step != STEPS - 1) continue;
        MUST((!mkdir("stage", 0755) || errno == EEXIST) && !fclose(fopen("todo", "w")));
        put("stage/own", "w", 1);
    }
}

static void renames_its_output(void) {
    EACH_STEP {
        printf("%d: step %d\n", rank, step);
        MUST(step != FATAL_STEP - 1 || !rename(text("log.%d", rank), text("kept.%d", rank)));
    }
}

static const char *place = ".";

static void writes_where_it_is_told(void) {
    MUST(!mkdir(text("%s/made.%d", place, rank), 0755));
    EACH_STEP {
        printf("%d: step %d\n", rank, step);
        put(text("%s/steps.%d", place, rank), "a", step), put(text("%s/made.%d/last", place, rank), "w", step);
    }
}

static void notes_nothing(void) { EACH_STEP; }

static void notes(void) {
    EACH_STEP if (!rank) put("notes/unseen", "a", 1), put("notes-beside", "a", 1);
}

static void moves_its_scratch(void) {
    EACH_STEP if (!rank && step % 8 == 0) put(flag("draft"), "a", step), MUST(!rename(flag("draft"), text("%d", step)));
}

int main(int argc, char **argv) {
    start();
    CASE(fewer_lines);
    CASE(other_lines);
    CASE(more_lines);
    CASE(other_numbers);
    CASE(racing_threads);
    CASE(takes_what_was_staged);
    CASE(makes_its_own_where_one_was_staged);
    if (argc > 2 || getenv("PLACE")) place = argc > 2 ? strchr(argv[2], '=') + 1 : getenv("PLACE");
    CASE(writes_where_it_is_told);
    CASE(renames_its_output);
    CASE(notes_nothing);
    CASE(notes);
    CASE(moves_its_scratch);
    return finish();
}
