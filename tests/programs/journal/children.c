/* Children that have ended by the time that the rank dies. */
#include "case.h"

#include <poll.h>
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

/* The rank keeps both ends, so a real poll in a replay would wait for ever. */
static void polled(void) {
    EACH_STEP if (!rank && step % 20 == 0) {
        int ends[2], waits = 0;
        char byte;
        MUST(!pipe(ends));
        if (!fork()) usleep(5000), _exit(write(ends[1], "x", 1) != 1);
        for (fd_set set;; waits++) {
            FD_ZERO(&set);
            FD_SET(ends[0], &set);
            if (select(ends[0] + 1, &set, NULL, NULL, &(struct timeval){0, 500}) && FD_ISSET(ends[0], &set)) break;
        }
        struct pollfd watched = {ends[0], POLLIN, 0};
        MUST(poll(&watched, 1, -1) == 1 && watched.revents == POLLIN && read(ends[0], &byte, 1) == 1);
        MUST(wait(NULL) > 0 && !close(ends[0]) && !close(ends[1]));
        put("waits", "w", waits), MUST(!remove("waits"));
    }
}

static volatile sig_atomic_t caught;
static void count(int signal) { caught += !!signal; }

static void signals_of_children(void) {
    signal(SIGCHLD, count), signal(SIGPIPE, count);
    EACH_STEP if (!rank && step % 20 == 0) {
        int ends[2];
        caught = 0;
        MUST(!pipe(ends) && !system("true") && caught == 1);
        MUST(!close(ends[0]) && write(ends[1], "x", 1) < 0 && caught == 2 && !close(ends[1]));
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
    CASE(polled);
    CASE(signals_of_children);
    return finish();
}
