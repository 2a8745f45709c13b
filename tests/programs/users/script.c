/* What programs do in job scripts. The first argument chooses. */
#define _GNU_SOURCE
#include "../stage.h"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <time.h>

static volatile sig_atomic_t is_asked;

static void ask(int) { is_asked = 1; }

static int counts(void) {
    int ranks = 1;
    MPI_Init(NULL, NULL), MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, WORLD);
    printf("%d passed\n", ranks);
    return MPI_Finalize();
}

/* The last rank dies once, and has the same processors afterwards. */
static void binds(void) {
    char name[32], set[32];
    cpu_set_t own;
    for (int times = 0; times < 2; times++) {
        CPU_ZERO(&own);
        outside(SYS_sched_getaffinity, 0, sizeof own, (long)&own);
        sprintf(name, "processors-%d", rank), sprintf(set, "%d of %lx\n", CPU_COUNT(&own), own.__bits[0]);
        note_outside(name, set), MPI_Barrier(WORLD);
        if (rank == size - 1) die_in_life(0);
    }
}

/* After SIGTERM it saves until "go" is raised. */
static void saves(void) {
    signal(SIGTERM, ask), MPI_Barrier(WORLD), raise_flag("ready");
    for (int is_over = 0; !is_over; usleep(1000)) is_over = is_asked, MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, WORLD);
    await_flag("go");
}

static void save_at_once(int) { await_flag("go"), raise_flag("saved"), _exit(0); }

/* Only rank 0 outlives SIGTERM, in a handler that interrupts its wait. */
static void saves_in_its_handler(void) {
    if (rank == 0) signal(SIGTERM, save_at_once);
    MPI_Barrier(WORLD), raise_flag("ready");
    if (rank > 0) pause();
}

static volatile sig_atomic_t signals;
static void count_signal(int) { signals++; }

/* It ends once every rank has had a SIGUSR1 and "go" is raised. */
static void counts_signals(void) {
    signal(SIGUSR1, count_signal), MPI_Barrier(WORLD), raise_flag("ready");
    for (int fewest = 0, is_over = 0; !fewest || !is_over; usleep(1000)) {
        fewest = signals, MPI_Allreduce(MPI_IN_PLACE, &fewest, 1, MPI_INT, MPI_MIN, WORLD);
        is_over = !access("go", F_OK), MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, WORLD);
        if (fewest) note_outside("counted", ".");
    }
    show("%d signals", signals);
}

/* Rank 1's buddy never hears of the sends, which say that no signal has come. */
static void sends_before_a_signal(void) {
    signal(SIGUSR1, count_signal), MPI_Barrier(WORLD), MPI_Barrier(WORLD);
    if (rank == 0) raise_flag("outside");
    if (rank == 1 && life == 0) await_flag("outside"), stop_the_agent();
    for (int step = 0, count; step < 5; step++) count = signals, MPI_Bcast(&count, 1, MPI_INT, 1, WORLD);
    if (rank == 0) raise_flag("ready");
    await_flag("go"), MPI_Barrier(WORLD);
    show("%d signals", signals);
}

/* Every rank goes on until all have seen the flag. */
static void step_until(const char *flag, void (*step)(void)) {
    for (int is_over = 0; !is_over; usleep(1000)) {
        is_over = !access(flag, F_OK), MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MIN, WORLD);
        step();
    }
}

static sigset_t polled;

static void poll_signal(void) {
    if (sigtimedwait(&polled, NULL, &(struct timespec){0}) == SIGUSR1) signals++;
    int fewest = signals;
    MPI_Allreduce(MPI_IN_PLACE, &fewest, 1, MPI_INT, MPI_MIN, WORLD);
    if (fewest) note_outside("counted", ".");
}

/* It has no handler. */
static void polls_signals(void) {
    sigaddset(&polled, SIGUSR1), sigprocmask(SIG_BLOCK, &polled, NULL), MPI_Barrier(WORLD), raise_flag("ready");
    step_until("go", poll_signal);
    if (rank == 1) die_in_life(0);
    for (int step = 0; step < 3; step++) poll_signal();
    show("%d signals", signals);
}

/* The executable does not show that it takes checkpoints. The name is put together, as it would else be among its strings. */
static int (*checkpoint_call(const char *verb))() {
    char name[32] = "dalsegno_";
    const char *volatile unseen = verb;
    return dlsym(RTLD_DEFAULT, strcat(name, unseen));
}

/* The other ways to take a blocked signal. */
static int descriptor;
static _Atomic int taken;

static void *wait_for_signals(void *) {
    for (int number; !sigwait(&polled, &number);) taken++;
    return NULL;
}

static void take_by_thread(void) { signals = taken; }

static void take_by_descriptor(void) {
    struct signalfd_siginfo info;
    if (poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 0) == 1) signals += read(descriptor, &info, sizeof info) > 0;
}

static void take_if_pending(void) {
    sigset_t pending;
    if (!sigpending(&pending) && sigismember(&pending, SIGUSR1)) signals += sigwaitinfo(&polled, NULL) == SIGUSR1;
}

static void take_by_unblocking(void) {
    sigprocmask(SIG_UNBLOCK, &polled, NULL), usleep(100), sigprocmask(SIG_BLOCK, &polled, NULL);
}

/* Each rank takes one, and a checkpoint follows if `saves`. After "go", rank 1 dies once. */
static void take_signals(void (*take)(void), int saves) {
    int is_restored = 0, before = 0;
    if (saves) checkpoint_call("protect")(0, &before, sizeof before), checkpoint_call("restore")(&is_restored);
    if (!is_restored) MPI_Barrier(WORLD), raise_flag("ready");
    for (int fewest = is_restored; !fewest; usleep(1000)) {
        take(), fewest = signals, MPI_Allreduce(MPI_IN_PLACE, &fewest, 1, MPI_INT, MPI_MIN, WORLD);
    }
    if (saves && !is_restored) before = signals, checkpoint_call("checkpoint")(), before = 0;
    raise_flag("counted"), step_until("go", take);
    if (rank == 1) die_in_life(0);
    for (int step = 0; step < 20; step++) MPI_Barrier(WORLD), usleep(1000), take();
    show("%d signals", before + signals);
}

static void block_signal(void) { sigaddset(&polled, SIGUSR1), sigprocmask(SIG_BLOCK, &polled, NULL); }

static pthread_t waiter;
static void start_waiter(void) { block_signal(), pthread_create(&waiter, NULL, wait_for_signals, NULL); }

static void waits_in_a_thread(void) {
    void *result;
    take_signals(take_by_thread, 0);
    CHECK(!pthread_cancel(waiter) && !pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
}

static void reads_signals(void) {
    block_signal(), descriptor = signalfd(-1, &polled, 0), take_signals(take_by_descriptor, 0);
}

static void reads_signals_and_saves(void) {
    block_signal(), descriptor = signalfd(-1, &polled, 0), take_signals(take_by_descriptor, 1);
}

static void asks_for_pending(void) { block_signal(), take_signals(take_if_pending, 0); }

static void unblocks(void) { signal(SIGUSR1, count_signal), block_signal(), take_signals(take_by_unblocking, 0); }

static void knows_its_task_id(void) {
    EQUAL(atoi(getenv("SLURM_TASK_PID")), getpid());
    MPI_Barrier(WORLD);
    if (rank == 1) die_in_life(0);
}

/* It ignores SIGUSR1 until it has had a SIGUSR2. Rank 1 dies once after that. */
static void ignores_at_first(void) {
    signal(SIGUSR1, SIG_IGN), signal(SIGUSR2, ask), MPI_Barrier(WORLD), raise_flag("ready");
    for (int is_over = 0; !is_over; usleep(1000)) is_over = is_asked, MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MIN, WORLD);
    signal(SIGUSR1, count_signal), MPI_Barrier(WORLD);
    if (rank == 1) die_in_life(0);
    for (int step = 0; step < 3; step++) MPI_Barrier(WORLD);
    show("%d signals", signals);
}

static void shows_progress(void) {
    for (int step = 0; access("seen", F_OK); usleep(20000)) printf("\r%d", step++), fflush(stdout);
    puts("");
}

static void steps(void) {
    for (int is_over = 0; !is_over; usleep(1000)) {
        is_over = !access("go", F_OK), MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, WORLD);
        count_life(), note_outside("steps", ".");
    }
}

/* The input's lines are the numbers from 1. */
static void read_numbers(long *count, long last, int (*save)(void)) {
    for (long number; *count < last && scanf("%ld", &number) == 1;) {
        EQUAL(number, ++*count);
        if (number % 10000 == 0) save ? save() : MPI_Barrier(MPI_COMM_SELF), usleep(20000);
        if (number == 95000 && getenv("AWAITED")) await_flag(getenv("AWAITED"));
        if (number == 95000) die_in_life(0);
    }
}

/* Most of a long input is still unread while it waits for "go". */
static void reads_after_a_wait(void) {
    long count = 0;
    for (long number; scanf("%ld", &number) == 1;) {
        EQUAL(number, ++count);
        if (count == 10) raise_flag("ready"), steps();
    }
    show("read %ld", count);
}

static void reads(void) {
    long count = 0;
    read_numbers(&count, 1L << 40, NULL), show("read %ld", count);
}

/* The input's lines are the numbers from 1. Rank 0 never reads, and the others at their own paces. Halfway they wait
 * for "go", and rank 1 dies once before that. */
static void read_copies(void) {
    long count = 0;
    for (int step = 0; step < 60; step++) {
        for (long number, last = (step + 1) * 1000 * rank; count < last && scanf("%ld", &number) == 1;) EQUAL(number, ++count);
        if (rank == 1 && step == 20) die_in_life(0);
        for (int is_held = step == 30; is_held; usleep(1000)) {
            raise_flag("ready"), is_held = access("go", F_OK) != 0;
            MPI_Allreduce(MPI_IN_PLACE, &is_held, 1, MPI_INT, MPI_MAX, WORLD);
        }
        count_life(), MPI_Barrier(WORLD);
    }
    show("read %ld", count);
}

static void reads_and_restores(void) {
    static long count;
    read_numbers(&count, 20000, NULL);
    checkpoint_call("protect")(0, &count, sizeof count), checkpoint_call("restore")(&(int){0});
    read_numbers(&count, 1L << 40, checkpoint_call("checkpoint")), show("read %ld", count);
}

static void reads_between_checkpoints(void) {
    static long count;
    checkpoint_call("protect")(0, &count, sizeof count), checkpoint_call("restore")(&(int){0});
    read_numbers(&count, 1L << 40, checkpoint_call("checkpoint")), show("read %ld", count);
}

static void peeks(void) {
    static long sum;
    int was_restored;
    EQUAL(scanf("%ld", &sum), 1);
    checkpoint_call("protect")(0, &sum, sizeof sum), checkpoint_call("restore")(&was_restored);
    for (long number; scanf("%ld", &number) == 1;) {
        sum += number;
        if (number == 20) checkpoint_call("checkpoint")(), die_in_life(0);
    }
    show("sum %ld", sum);
}

static void *read_some(void *count) {
    for (long number, last = *(long *)count + 10000; *(long *)count < last && scanf("%ld", &number) == 1;) EQUAL(number, ++*(long *)count);
    return NULL;
}

static void another_thread_reads_between_checkpoints(void) {
    static long count;
    checkpoint_call("protect")(0, &count, sizeof count), checkpoint_call("restore")(&(int){0});
    for (pthread_t reader; !feof(stdin);) {
        pthread_create(&reader, NULL, read_some, &count), pthread_join(reader, NULL);
        if (count == 100000) die_in_life(0);
        checkpoint_call("checkpoint")();
    }
    show("read %ld", count);
}

static void appends_and_dies(void) {
    FILE *file = fopen("appended", "a");
    fputs("once\n", file), fclose(file), die_in_life(0);
}

static void passes_pieces_on(void) {
    static char piece[65536];
    for (long len = 1, all = 0; len > 0; all += len) {
        if (rank == 0) len = read(0, piece, sizeof piece);
        MPI_Bcast(&len, 1, MPI_LONG, 0, WORLD);
        if (rank == 0 && all > 100000) die_in_life(0);
    }
}

static void sends_the_time(void) {
    for (int step = 0; step < 20; step++) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now), MPI_Bcast(&now, sizeof now, MPI_BYTE, 1, WORLD);
        if (rank == 1 && step == 15) die_in_life(0);
    }
}

int main(int, char **argv) {
    int played = 0;
    /* It may have more ranks than the checks allow. */
    if (!strcmp(argv[1], "counts")) return counts();
    /* A slow start, before which it has no handlers. */
    char held[8] = "";
    read_outside("hold", held, sizeof held);
    if (*held) note_outside("held", "."), await_flag("start");
    /* So it is waiting when an owed signal comes. */
    if (!strcmp(argv[1], "waits_in_a_thread")) start_waiter();
    start_stage();
    PLAY(binds);
    PLAY(saves);
    PLAY(saves_in_its_handler);
    PLAY(counts_signals);
    PLAY(sends_before_a_signal);
    PLAY(polls_signals);
    PLAY(waits_in_a_thread);
    PLAY(reads_signals);
    PLAY(reads_signals_and_saves);
    PLAY(asks_for_pending);
    PLAY(unblocks);
    PLAY(knows_its_task_id);
    PLAY(ignores_at_first);
    PLAY(reads_after_a_wait);
    PLAY(shows_progress);
    PLAY(steps);
    PLAY(reads);
    PLAY(read_copies);
    PLAY(reads_and_restores);
    PLAY(peeks);
    PLAY(reads_between_checkpoints);
    PLAY(another_thread_reads_between_checkpoints);
    PLAY(appends_and_dies);
    PLAY(passes_pieces_on);
    PLAY(sends_the_time);
    CHECK(played);
    return MPI_Finalize();
}
