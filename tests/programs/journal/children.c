/* Children that have ended by the time that the rank dies. */
#include "case.h"

#include <spawn.h>
#include <sys/wait.h>

static int status_of(pid_t child) {
    int status;
    MUST(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void child_merges(void) {
    EACH_STEP if (step % 10 == 0) {
        put(text("part.%d", rank), "w", step + rank);
        MPI_Barrier(WORLD);
        MUST(rank || !system(text("cat part.* >all.%d && rm part.* && echo %d >>merged", step, step)));
    }
}

static void read_from_a_child(void) {
    EACH_STEP if (step % 8 == 0) {
        long lines_and_id[2] = {0};
        if (!rank) {
            FILE *child = popen("echo ran >>runs; wc -l <runs; echo $$; exit 7", "r");
            MUST(fscanf(child, "%ld %ld", lines_and_id, lines_and_id + 1) == 2);
            printf("run %ld, status %d\n", lines_and_id[0], pclose(child));
        }
        TELL(lines_and_id);
    }
}

static void written_to_a_child(void) {
    EACH_STEP if (step % 8 == 0 && !rank) {
        FILE *child = popen("sort -n >>sorted", "w");
        /* More than a pipe holds. */
        for (int i = 0; i < 1000; i++) fprintf(child, "%99d\n", step * i % 101);
        MUST(!pclose(child));
    }
}

static void spawned(void) {
    EACH_STEP if (step % 8 == 0) {
        pid_t child = 0;
        if (!rank) {
            char *words[] = {"sh", "-c", "echo $0; exit $0", (char *)text("%d", step), NULL};
            posix_spawn_file_actions_t actions;
            posix_spawn_file_actions_init(&actions);
            posix_spawn_file_actions_addopen(&actions, 1, "runs", O_WRONLY | O_CREAT | O_APPEND, 0644);
            MUST(!posix_spawnp(&child, "sh", &actions, NULL, words, environ) && status_of(child) == step);
            posix_spawn_file_actions_destroy(&actions);
        }
        TELL(child);
    }
}

static void forked(void) {
    EACH_STEP if (step % 8 == 0 && !rank) {
        pid_t child = fork();
        if (!child) put("runs", "a", step), _exit(step);
        MUST(status_of(child) == step);
        printf("sum %ld\n", get("runs"));
    }
}

static void child_prints(void) {
    EACH_STEP if (!rank) {
        printf("step %d\n", step);
        MUST(step % 8 || !system(text("echo child %d", step)));
    }
}

/* The child moves the offset that it shares with the rank. */
static void child_writes_an_inherited_file(void) {
    MUST(rank || dup2(open("log", O_WRONLY | O_CREAT, 0644), 200) == 200);
    EACH_STEP if (!rank) {
        write_line(200, step);
        MUST(step % 11 || !system(text("bash -c 'echo child %d >&200'", step)));
    }
}

int main(int argc, char **argv) {
    start();
    CASE(child_merges);
    CASE(read_from_a_child);
    CASE(written_to_a_child);
    CASE(spawned);
    CASE(forked);
    CASE(child_prints);
    CASE(child_writes_an_inherited_file);
    return finish();
}
