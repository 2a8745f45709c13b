/* Large messages are always on their way in both directions, and requests pending, until "hurry" exists.
 * Every word is checked. */
#include "../stage.h"

enum { LANES = 3, WORDS = 300000 };

static uint64_t in[LANES][WORDS], out[LANES][WORDS];
static MPI_Request requests[LANES][2];

static uint64_t word(int sender, long step, int at) { return (step * 8 + sender) * 0x9e3779b97f4a7c15u + at; }

static void begin(long step) {
    int lane = step % LANES;
    for (int at = 0; at < WORDS; at++) out[lane][at] = word(rank, step, at);
    MPI_Irecv(in[lane], WORDS, MPI_UINT64_T, left, lane, WORLD, &requests[lane][0]);
    MPI_Issend(out[lane], WORDS, MPI_UINT64_T, right, lane, WORLD, &requests[lane][1]);
}

static void end(long step) {
    int lane = step % LANES;
    MPI_Waitall(2, requests[lane], MPI_STATUSES_IGNORE);
    for (int at = 0; at < WORDS; at++) CHECK(in[lane][at] == word(left, step, at));
}

int main(void) {
    start_stage();
    long step = 0;
    for (int stops = 0; !stops; step++) {
        if (step >= LANES) end(step - LANES);
        begin(step);
        stops = rank == 0 && !access("hurry", F_OK);
        if (step % 8) stops = 0;
        else MPI_Bcast(&stops, 1, MPI_INT, 0, WORLD);
    }
    for (long last = step < LANES ? 0 : step - LANES; last < step; last++) end(last);
    show("done");
    return MPI_Finalize();
}
