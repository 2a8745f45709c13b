/* Timers, and signals from the launcher and from the rank itself. */
#include "case.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

static volatile sig_atomic_t caught;
static void count(int signal) { caught++; }

/* Each wait is a step of its own, as a signal is delivered again at a library call. */
static void await_signal(void) {
    for (int seen = 0, waits = 0; !seen; usleep(5000)) {
        MUST(++waits < 4000);
        seen = caught;
        TELL(seen);
        MPI_Barrier(WORLD);
    }
}

static void timer(void) {
    timer_t id;
    struct itimerspec soon = {.it_value.tv_nsec = 600000000};
    MUST(!timer_create(CLOCK_MONOTONIC, NULL, &id) && !timer_settime(id, 0, &soon, NULL));
    EACH_STEP;
    await_signal();
    MUST(!timer_delete(id) && (rank || caught == 1));
}

static void pending_alarm(void) {
    alarm(1);
    EACH_STEP;
    await_signal();
    MUST(rank || caught == 1);
}

static void alarm_that_has_rung(void) {
    ualarm(20000, 0);
    await_signal();
    EACH_STEP;
    usleep(50000);
    MPI_Barrier(WORLD);
    MUST(rank || caught == 1);
}

static void interval_timer(void) {
    MUST(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL));
    EACH_STEP {
        int ticks = caught;
        TELL(ticks);
        usleep(1000);
    }
    caught = 0;
    await_signal();
    MUST(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

static void forwarded(void) {
    EACH_STEP {
        int seen = caught;
        TELL(seen);
        if (step == 10) raise_flag("paused"), await_signal();
    }
    MUST(rank || caught == 1);
}

static void own_id(void) {
    pid_t id = getpid();
    char name[16] = {0};
    TELL(id);
    EACH_STEP;
    if (rank) return;
    put(flag("id"), "w", id);
    wait_for_the_test();
    MUST(!kill(id, SIGUSR2) && caught == 1);
    MUST(!sigqueue(id, SIGUSR2, (union sigval){0}) && caught == 2);
    MUST(!syscall(SYS_tgkill, id, id, SIGUSR2) && caught == 3);
    MUST(!pthread_kill(pthread_self(), SIGUSR2) && caught == 4);
    /* No process had this name before the restart. */
    MUST(!prctl(PR_SET_NAME, "renamed"));
    MUST(read(open(text("/proc/%d/comm", id), O_RDONLY), name, 15) > 0 && !strcmp(name, "renamed\n"));
    MUST(!access(text("/proc/%d/task/%d", id, id), F_OK) && !access(text("/proc/self/task/%d", id), F_OK));
}

int main(int argc, char **argv) {
    signal(SIGALRM, count), signal(SIGUSR1, count), signal(SIGUSR2, count);
    start();
    CASE(timer);
    CASE(pending_alarm);
    CASE(alarm_that_has_rung);
    CASE(interval_timer);
    CASE(forwarded);
    CASE(own_id);
    return finish();
}
