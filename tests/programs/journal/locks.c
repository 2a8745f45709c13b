/* Locks that rank 0 holds, or has held, when it dies. Rank 1 tries them. */
#include "case.h"

#include <pthread.h>
#include <sys/file.h>

enum { WHOLE_FILE, RECORD, OPEN_FILE, KINDS };

/* Returns the descriptor that holds the lock, or -1. */
static int take(int kind, int wait) {
    struct flock all = {.l_type = F_WRLCK};
    int fd = open(text("lock.%d", kind), O_RDWR | O_CREAT, 0644);
    int command = kind == RECORD ? (wait ? F_SETLKW : F_SETLK) : (wait ? F_OFD_SETLKW : F_OFD_SETLK);
    int failed = kind == WHOLE_FILE ? flock(fd, LOCK_EX | (wait ? 0 : LOCK_NB)) : fcntl(fd, command, &all);
    if (!failed) return fd;
    MUST((errno == EAGAIN || errno == EACCES) && !close(fd));
    return -1;
}

static void held_file_locks(void) {
    int fds[KINDS];
    for (int kind = 0; !rank && kind < KINDS; kind++) fds[kind] = take(kind, 1);
    EACH_STEP;
    for (int kind = 0; kind < KINDS; kind++) {
        MUST(rank != 1 || take(kind, 0) < 0);
        MPI_Barrier(WORLD);
        MUST(rank || !close(fds[kind]));
        MPI_Barrier(WORLD);
        MUST(rank != 1 || take(kind, 0) >= 0);
    }
}

/* Rank 1 keeps them, so a replay that took them for real would wait for ever. */
static void released_file_locks(void) {
    int fds[KINDS];
    EACH_STEP for (int kind = 0; kind < KINDS; kind++) {
        if (step == 0 && !rank) fds[kind] = take(kind, 1);
        if (step == 20 && !rank) MUST(!close(fds[kind]));
        if (step == 21 && rank == 1) MUST(take(kind, 0) >= 0);
        if (step == FATAL_STEP + 1 && !rank) MUST(take(kind, 0) < 0);
    }
}

/* These know their owner by its thread id. */
static void held_mutexes(void) {
    static pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    static pthread_mutex_t checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    static pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER;
    MUST(!pthread_mutex_lock(&recursive) && !pthread_mutex_lock(&checked));
    MUST(!pthread_rwlock_wrlock(&written));
    EACH_STEP;
    MUST(!pthread_mutex_trylock(&recursive) && !pthread_mutex_unlock(&recursive));
    MUST(!pthread_mutex_unlock(&recursive) && !pthread_mutex_unlock(&checked));
    MUST(!pthread_rwlock_unlock(&written) && !pthread_rwlock_trywrlock(&written));
}

int main(int argc, char **argv) {
    start();
    CASE(held_file_locks);
    CASE(released_file_locks);
    CASE(held_mutexes);
    return finish();
}
