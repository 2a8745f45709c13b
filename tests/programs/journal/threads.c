/* Threads and descriptors that share a rank's files and locks. */
#include "case.h"

#include <pthread.h>
#include <sys/wait.h>

static int shared;

static void in_a_thread(void *(*work)(void *)) {
    pthread_t thread;
    MUST(!pthread_create(&thread, NULL, work, NULL) && !pthread_join(thread, NULL));
}

static void lock(int fd, short kind) { MUST(!fcntl(fd, F_SETLKW, &(struct flock){.l_type = kind})); }

/* As another process finds it. */
static int lock_seen(void) {
    int status;
    struct flock wanted = {.l_type = F_WRLCK};
    if (!fork()) _exit(fcntl(open("out", O_RDWR), F_GETLK, &wanted) ? 99 : wanted.l_type);
    MUST(wait(&status) > 0);
    return WEXITSTATUS(status);
}

static void *write_two(void *unused) { return write_line(shared, 2), unused; }
static void *upgrade(void *unused) { return lock(shared, F_WRLCK), unused; }

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static void offset_moved_by_a_thread(void) {
    if (rank) return;
    write_line(shared = open("out", O_WRONLY | O_TRUNC), 1);
    in_a_thread(write_two);
    MUST(lseek(shared, 0, SEEK_CUR) == 4);
    write_line(shared, 4);
    MUST(get("out") == 7);
}

static void lock_upgraded_by_a_thread(void) {
    if (rank) return;
    lock(shared = open("out", O_RDWR), F_RDLCK);
    in_a_thread(upgrade);
    MUST(lock_seen() == F_WRLCK);
    lock(shared, F_UNLCK);
    MUST(lock_seen() == F_UNLCK);
}

static void lock_upgraded_through_another_descriptor(void) {
    int reader = open("out", O_RDONLY), writer = open("out", O_RDWR);
    if (!rank) lock(reader, F_RDLCK), lock(writer, F_WRLCK);
    EACH_STEP;
    if (rank) return;
    MUST(lock_seen() == F_WRLCK);
    lock(reader, F_UNLCK);
    MUST(lock_seen() == F_UNLCK);
}

static void cancelled_thread(void) {
    pthread_t thread;
    EACH_STEP;
    MUST(!pthread_create(&thread, NULL, idle, NULL));
    usleep(10000);
    MUST(!setgid(getgid()) && !pthread_cancel(thread) && !pthread_join(thread, NULL));
}

int main(int argc, char **argv) {
    start();
    CASE(offset_moved_by_a_thread);
    CASE(lock_upgraded_by_a_thread);
    CASE(lock_upgraded_through_another_descriptor);
    CASE(cancelled_thread);
    return finish();
}
