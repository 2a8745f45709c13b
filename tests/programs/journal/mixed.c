/* A little of everything, for wrappers and for the commands that look into a job. */
#include "case.h"

#include <sys/random.h>

int main(void) {
    start();
    played = 1;
    long offset = get("parameters");
    if (!rank) mkdir("results", 0755);
    EACH_STEP {
        struct timespec now;
        uint64_t seed;
        MUST(!clock_gettime(CLOCK_MONOTONIC, &now) && getrandom(&seed, sizeof seed, 0) == sizeof seed);
        TELL(now), TELL(seed);
        if (rank) continue;
        put("results/history", "a", offset + step);
        put("results/draft", "w", get("results/history"));
        MUST(!rename("results/draft", text("results/frame.%d", step)));
        MUST(step % 2 == 0 || !remove(text("results/frame.%d", step - 1)));
        MUST(step != 20 || !system("echo ran >>results/runs"));
        printf("step %d: %ld\n", step, get(text("results/frame.%d", step)));
    }
    return finish();
}
