/* The program whose stopped jobs are in tests/fixtures: stopped clean|staggered|gathered
 *
 * Those jobs replay it, so it must keep making the same calls. It waits near its end while the flag
 * `hold` is raised. */
#include "../stage.h"

#include <dalsegno.h>
#include <time.h>

#define STEPS 10
#define WORDS 100

static struct {
    uint64_t step, sum;
} state;

static uint64_t read_number(void) {
    unsigned long long number = 0;
    CHECK(rank > 0 || scanf("%llu", &number) == 1);
    return number;
}

/* Start-up is replayed, so this must keep the algorithm that the job began with. */
static void gather(void) {
    int all[3], counts[3] = {1, 1, 1}, places[3] = {0, 1, 2};
    MPI_Allgatherv(&rank, 1, MPI_INT, all, counts, places, MPI_INT, WORLD);
    CHECK(!memcmp(all, places, sizeof all));
}

int main(int argc, char **argv) {
    uint64_t opening[2] = {time(NULL)}, message[WORDS];
    int restored;
    start();
    opening[1] = read_number();
    MPI_Bcast(opening, 2, MPI_UINT64_T, 0, WORLD);
    if (!strcmp(argv[1], "gathered")) gather();
    EQUAL(dalsegno_protect(0, &state, sizeof state), 0);
    EQUAL(dalsegno_restore(&restored), 0);
    while (state.step < STEPS) {
        for (int i = 0; i < WORDS; i++) message[i] = state.sum * 31 + opening[1] + rank + i;
        /* Each message is received a step late, so some cross the line. */
        if (state.step + 1 < STEPS) MPI_Send(message, WORDS, MPI_UINT64_T, right, 0, WORLD);
        if (state.step > 0) MPI_Recv(message, WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        state.sum += message[state.step++];
        MPI_Barrier(WORLD);
        show("step %d sum %llx", (int)state.step, (unsigned long long)state.sum);
        if (state.step == 3 + (strcmp(argv[1], "staggered") ? 0 : 2u * rank)) EQUAL(dalsegno_checkpoint(), 0);
        while (state.step == STEPS - 1 && is_raised("hold")) usleep(1000);
    }
    return MPI_Finalize();
}
