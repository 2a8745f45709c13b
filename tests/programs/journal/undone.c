/* What the undo log must not disturb, and changes that are easy to miss. */
#include "case.h"
#include <dalsegno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sys/xattr.h>

static struct flock whole = {.l_type = F_WRLCK};

static void *lock_and_overwrite(void *flags) {
    int fd = open("parameters", *(int *)flags);
    MUST(!fcntl(fd, F_SETLKW, &whole) && pwrite(fd, "2", 1, 0) == 1 && pwrite(fd, "2", 1, 2) == 1);
    return NULL;
}

static void keeps_its_lock(int flags) {
    pthread_t thread;
    MUST(rank || (!pthread_create(&thread, NULL, lock_and_overwrite, &flags) && !pthread_join(thread, NULL)));
    MPI_Barrier(WORLD);
    MUST(!rank || fcntl(open("parameters", O_RDWR), F_SETLK, &whole));
    MPI_Barrier(WORLD);
}

static void locked_for_both(void) { keeps_its_lock(O_RDWR); }
static void locked_for_writing(void) { keeps_its_lock(O_WRONLY); }

static void *empty_all(void *letter) {
    char name[32];
    for (int i = 0; i < 20; i++) sprintf(name, "%s%d", (char *)letter, i), put(name, "w", i);
    return NULL;
}

static void two_threads_empty_large_files(void) {
    pthread_t thread;
    if (rank) return;
    MUST(!pthread_create(&thread, NULL, empty_all, "a"));
    empty_all("b");
    MUST(!pthread_join(thread, NULL));
}

static void counts_links(void) {
    MUST(rank || !system("ln parameters kept && rm parameters && test $(stat -c %h kept) = 1"));
}

static void cleared_environment(void) {
    EACH_STEP if (!rank && step % 10 == 0) MUST(!system("env -i /bin/sh -c 'echo more >>out'"));
}

/* The test has given `parameters` and the folder `marked` the attribute user.first, and says which group to take. */
static void attributes(void) {
    struct stat status;
    gid_t group = atoi(getenv("GROUP"));
    if (!rank) {
        MUST(!stat("out", &status) && (status.st_gid != group || group == getegid()) && !chown("out", -1, group));
        MUST(!setxattr("out", "user.new", "1", 1, XATTR_CREATE) && !chmod("out", 0400));
        MUST(!removexattr("parameters", "user.first") && !removexattr("marked", "user.first"));
        MUST(!rmdir("marked") && !removexattr("gone", "user.second") && getxattr("gone", "user.first", NULL, 0) == 1);
        MUST(!rmdir("gone"));
    }
    EACH_STEP;
}

static void forks_after_a_child_was_killed(void) {
    EACH_STEP if (!rank) {
        int status;
        pid_t child = fork();
        if (!child) put("out", "a", step), _exit(step ? 0 : raise(SIGKILL));
        MUST(wait(&status) == child && status == (step ? 0 : SIGKILL));
    }
}

static void mapped_for_reading(void) {
    char *bytes = mmap(NULL, 5, PROT_READ, MAP_SHARED, open("parameters", O_RDWR), 0);
    EACH_STEP MUST(bytes[4] == '\n');
}

static void made_writable(void) {
    char *bytes = mmap(NULL, 5, PROT_READ, MAP_SHARED, open("parameters", O_RDWR), 0);
    MUST(rank || (!mprotect(bytes, 5, PROT_READ | PROT_WRITE) && bytes[0]++ == '1'));
    EACH_STEP;
}

/* Rank 1 overwrites, before its checkpoint, what rank 0 wrote after its own. */
static void tangled(void) {
    int is_past = 0, was_restored;
    dalsegno_protect(0, &is_past, sizeof is_past);
    dalsegno_restore(&was_restored);
    if (rank == 1 && !is_past) await_flag("written"), put("parameters", "r+", 3000);
    if (!is_past++) dalsegno_checkpoint();
    if (!rank) put("parameters", "r+", 2000), raise_flag("written");
    while (!rank && getenv("LINES") && !is_raised("stalled") && access("job/lines/1/manifest", F_OK)) usleep(1000);
    MPI_Barrier(WORLD);
    if (!rank) put("parameters", "r+", 4000);
    EACH_STEP;
}

int main(int argc, char **argv) {
    start();
    CASE(locked_for_both);
    CASE(locked_for_writing);
    CASE(two_threads_empty_large_files);
    CASE(counts_links);
    CASE(cleared_environment);
    CASE(attributes);
    CASE(forks_after_a_child_was_killed);
    CASE(mapped_for_reading);
    CASE(made_writable);
    CASE(tangled);
    return finish();
}
