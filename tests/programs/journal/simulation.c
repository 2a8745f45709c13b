/* A simulation that changes files in every way, and takes a checkpoint every ten steps. All that it writes depends on
 * what it finds in them, so a file that is not put back changes the result. LOCAL may name a folder on each node. */
#include "case.h"

#include <dalsegno.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <x86intrin.h>

static struct {
    int step;
    uint64_t digest;
} state;

static void absorb(long value) { state.digest = fold(state.digest, &value, sizeof value); }

static void in_turns(void (*work)(void)) {
    for (int turn = 0; turn < size; turn++, MPI_Barrier(WORLD))
        if (turn == rank) work();
}

/* Every rank overwrites the same bytes of a file that was there before the job. */
static void overwrite(void) {
    char bytes[8] = "";
    int fd = open("out", O_RDWR);
    MUST(pread(fd, bytes, 6, 0) == 6);
    state.digest = fold(state.digest, bytes, 6);
    MUST(pwrite(fd, text("%06u", (unsigned)state.digest % 1000000), 6, 0) == 6 && !close(fd));
    put("log", "a", state.step);
}

static void rotate(void) {
    char restart[32], older[32];
    sprintf(restart, "restart.%d", rank), sprintf(older, "restart.%d.old", rank);
    absorb(get(restart) + get(older));
    absorb(rename(restart, older));
    put(text("draft.%d", rank), "w", state.digest % 1000);
    MUST(!rename(text("draft.%d", rank), restart));
    put(text("alternate.%d.%d", rank, state.step % 2), "w", state.step);
}

static void keep_the_newest_folder(void) {
    MUST(!mkdir("new", 0750));
    put("new/data", "w", state.step);
    MUST(!state.step || (!unlink("newest/data") && !rmdir("newest") && !unlink("link")));
    MUST(!rename("new", "newest") && !symlink(text("to-%d", state.step), "link"));
}

static void count_in(const char *folder) {
    put(text("%s/scratch.%d", folder, rank), "a", 1);
    MUST(get(text("%s/scratch.%d", folder, rank)) == state.step + 1);
}

static void checkpoint(void) {
    const char *lines = getenv("LINES"), *most = getenv("MOST_LINES");
    if (most && state.step / 10 > atoi(most)) lines = NULL;
    MPI_Barrier(WORLD);
    MUST(!dalsegno_checkpoint());
    /* So that the test knows how many lines there are, until it has struck. */
    while (lines && !is_raised("stalled") && !is_raised("died") && access(text("%s/%d/manifest", lines, state.step / 10), F_OK))
        usleep(1000);
}

static void simulate(void (*more)(void)) {
    MUST(!dalsegno_protect(0, &state, sizeof state) && !dalsegno_restore(NULL));
    while (state.step < STEPS) {
        in_turns(overwrite);
        rotate();
        if (!rank) keep_the_newest_folder();
        if (getenv("LOCAL")) count_in(getenv("LOCAL"));
        more();
        end_step(state.step++);
        if (state.step % 10 == 0) checkpoint();
    }
}

static void print(void) { printf("%d: step %d, %016lx\n", rank, state.step, (unsigned long)state.digest); }
static void plain(void) { simulate(print); }

static long *mapped;

static void *in_a_thread(void *unused) {
    put("by-a-thread", "a", state.step);
    return unused;
}

static void use_helpers(void) {
    pthread_t thread;
    if (!rank) MUST(!system(text("echo %d >>by-a-child && cp by-a-child copy", state.step)));
    if (!rank) MUST(!pthread_create(&thread, NULL, in_a_thread, NULL) && !pthread_join(thread, NULL));
    absorb(mapped[state.step % 7] += state.step);
    print();
}

/* Its start-up clears the mapping, which a restored rank must not do again. */
static void with_helpers(void) {
    int fd = open(text("mapped.%d", rank), O_RDWR | O_CREAT, 0644);
    MUST(!ftruncate(fd, 4096));
    mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    MUST(mapped != MAP_FAILED && !close(fd));
    memset(mapped, 0, 4096);
    simulate(use_helpers);
}

static FILE *filter;
static pid_t child;

static void spawn(char *command) {
    MUST(rank || !posix_spawnp(&child, "sh", NULL, NULL, (char *[]){"sh", "-c", command, NULL}, environ));
}

static void feed_the_filter(void) {
    if (filter && state.step < 25) fprintf(filter, "%d\n", state.step);
    if (filter && state.step == 25) MUST(!pclose(filter));
}

/* The child has ended long before the failure, but a restored rank's start-up would start it again. */
static void filter_from_start_up(void) {
    filter = rank ? NULL : popen("sort -r -o sorted", "w");
    simulate(feed_the_filter);
}

static void wait_for_the_child(void) { MUST(rank || state.step != 5 || waitpid(child, NULL, 0) == child); }

static void writer_from_start_up(void) {
    spawn("echo once >>by-a-child");
    simulate(wait_for_the_child);
}

static void work_in_the_background(void) {
    if (state.step == 35) spawn("until test -e $FLAGS/proceed; do sleep 0.01; done; echo late >>by-a-child");
    if (!rank && state.step == 42) MUST((raise_flag("proceed"), waitpid(child, NULL, 0)) == child);
}

static void child_across_a_checkpoint(void) { simulate(work_in_the_background); }

static void *run_a_command(void *unused) {
    MUST(!system("mkdir $FLAGS/begun; until test -e $FLAGS/proceed; do sleep 0.01; done; echo late >>by-a-child"));
    return unused;
}

static void work_in_a_thread(void) {
    static pthread_t thread;
    if (!rank && state.step == 35) rmdir(flag("begun")), pthread_create(&thread, NULL, run_a_command, NULL), await_flag("begun");
    if (!rank && state.step == 42) MUST((raise_flag("proceed"), !pthread_join(thread, NULL)));
}

static void child_of_a_thread(void) { simulate(work_in_a_thread); }

static void end_the_child(void) { MUST(rank || state.step != 15 || (!kill(child, SIGKILL) && wait(NULL) == child)); }

static void idle_child_that_ends(void) {
    spawn("exec sleep 1000");
    simulate(end_the_child);
}

static void note_the_step(void) {
    if (!rank) put("steps", "a", state.step);
}

/* A restored rank starts the child again, and must not empty the file again. */
static void idle_child(void) {
    spawn("exec sleep 1000");
    if (!rank) put("steps", "w", 0);
    simulate(note_the_step);
    MUST(rank || (!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child));
}

static void send_the_cycle_count_and_die(void) {
    uint64_t cycles = __rdtsc();
    MPI_Bcast(&cycles, 1, MPI_UINT64_T, 0, WORLD);
    print();
    if (!rank && getenv("KILLS") && state.step % 5 % 2 && raise_flag(text("killed-%d", state.step))) raise(SIGKILL);
}

static void never_the_same(void) { simulate(send_the_cycle_count_and_die); }

/* It overwrites a large file that was there before. */
static void in_place(void) {
    static char block[MIB];
    int fd = open("large", O_WRONLY);
    for (int at = 0; !rank && at < 32; at++) MUST(write(fd, block, MIB) == MIB);
    end_step(FATAL_STEP);
}

int main(int argc, char **argv) {
    start();
    CASE(plain);
    CASE(with_helpers);
    CASE(filter_from_start_up);
    CASE(writer_from_start_up);
    CASE(child_across_a_checkpoint);
    CASE(child_of_a_thread);
    CASE(idle_child_that_ends);
    CASE(idle_child);
    CASE(never_the_same);
    CASE(in_place);
    return finish();
}
