/* What happens before MPI_Init. */
#include "case.h"

#include <sys/random.h>

static void prepare(void) {
    if (rank) return;
    MUST(!rename("out", "out.bak") && !mkdir("results", 0755) && !system("echo ran >>runs"));
    put("out", "wx", 1), put("log", "a", 2);
    puts("prepared"), fflush(stdout);
}

static void early_effects(void) {
    prepare();
    FILE *file = fopen(text("steps.%d", rank), "a");
    start();
    EACH_STEP fprintf(file, "%d\n", step), fflush(file);
}

static void early_death(void) {
    unsigned seed;
    prepare();
    MUST(getrandom(&seed, sizeof seed, 0) == sizeof seed);
    if (!rank) put("seed", "a", seed);
    die_once();
    MUST(rank || (get("seed") == seed && !remove("seed")));
    start();
}

static void early_chance(void) {
    long values[2] = {getpid()};
    MUST(getrandom(values + 1, sizeof(long), 0) == sizeof(long));
    start();
    EACH_STEP TELL(values);
}

static void many_early_clocks(void) {
    static struct timespec readings[5000];
    for (int i = 0; i < 5000; i++) clock_gettime(i % 2 ? CLOCK_MONOTONIC : CLOCK_REALTIME, readings + i);
    start();
    EACH_STEP tell(readings + 100 * step, 100 * sizeof *readings);
}

static void in_a_constructor(void) {
    start();
    EACH_STEP;
}

__attribute__((constructor)) static void before_main(int argc, char **argv) {
    rank = atoi(getenv("DALSEGNO_RANK"));
    if (!strcmp(argv[1], "in_a_constructor")) prepare();
}

int main(int argc, char **argv) {
    CASE(early_effects);
    CASE(early_death);
    CASE(early_chance);
    CASE(many_early_clocks);
    CASE(in_a_constructor);
    return finish();
}
