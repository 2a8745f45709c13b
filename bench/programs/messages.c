/* messages WORK BYTES SAMPLES [checkpoints]: prints microseconds for each sample, then the rank's
 * share of memory in KiB. */
#include "bench.h"

enum { WINDOW = 64, WARM_UP_INTERVALS = 5, CHECKPOINT_BYTES = 32 << 20, CHECKPOINT_MESSAGES = 200000 };
static const double SHORTEST_SAMPLE = 0.1, LONGEST_SAMPLE = 0.25, LONGEST_WARM_UP = 3;

static int bytes, checkpoints, takes_any;
static unsigned char *out, *in;
static long rounds_done, interval;

/* Each side sends on what it has just received. */
static void ping_pong(void) {
    unsigned char stamp = rounds_done;
    for (int sender = 0; sender < 2; sender++, stamp++) {
        if (sender == rank) {
            in[0] = in[bytes - 1] = stamp;
            MPI_Send(in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, bytes, MPI_BYTE, takes_any ? MPI_ANY_SOURCE : 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(in[0] == stamp && in[bytes - 1] == stamp, "received another round's payload");
        }
    }
}

static void window(void) {
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    for (int at = 0; at < WINDOW; at++) {
        if (rank == 0) MPI_Isend(out + at * bytes, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[at]);
        else MPI_Irecv(in + at * bytes, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[at]);
    }
    MPI_Waitall(WINDOW, requests, statuses);
    if (rank == 0) MPI_Recv(in, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(out, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
}

static void allreduce(void) { MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

/* The root goes round, so that no rank runs ahead. */
static void broadcast(void) { MPI_Bcast(in, bytes, MPI_BYTE, rounds_done % size, MPI_COMM_WORLD); }

static void all_to_all(void) { MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD); }

/* With four neighbours on a square torus. What came in goes out in the next round. */
static void halo(void) {
    int side = 1;
    while (side * side < size) side++;
    int row = rank / side, column = rank % side;
    int neighbours[4] = {(row + 1) % side * side + column, (row + side - 1) % side * side + column,
                         row * side + (column + 1) % side, row * side + (column + side - 1) % side};
    MPI_Request requests[8];
    MPI_Status statuses[8];
    for (int way = 0; way < 4; way++)
        MPI_Irecv(in + way * bytes, bytes, MPI_BYTE, neighbours[way], way ^ 1, MPI_COMM_WORLD, &requests[way]);
    for (int way = 0; way < 4; way++)
        MPI_Isend(out + way * bytes, bytes, MPI_BYTE, neighbours[way], way, MPI_COMM_WORLD, &requests[4 + way]);
    MPI_Waitall(8, requests, statuses);
    unsigned char *received = in;
    in = out;
    out = received;
}

static const struct work {
    const char *name;
    void (*round)(void);
    /* What a rank sends in a round, and by what a round's time is divided. */
    int messages, divisor;
} WORKS[] = {
    {"ping-pong", ping_pong, 1, 2}, {"window", window, WINDOW, WINDOW}, {"allreduce", allreduce, 1, 1},
    {"broadcast", broadcast, 1, 1}, {"all-to-all", all_to_all, 1, 1},   {"halo", halo, 4, 1},
    {"wildcard", ping_pong, 1, 2},
};

/* Seconds a round, on the slowest rank. */
static double time_rounds(const struct work *work, long rounds) {
    MPI_Barrier(MPI_COMM_WORLD);
    double began = now();
    for (long left = rounds, to_checkpoint = interval - rounds_done % interval; left > 0; left--) {
        work->round();
        rounds_done++;
        if (--to_checkpoint == 0) {
            require(!checkpoints || dalsegno_checkpoint() == 0, "cannot take a checkpoint");
            to_checkpoint = interval;
        }
    }
    double each = (now() - began) / rounds;
    MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return each;
}

static long share_of_memory(void) {
    char line[256];
    long kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "Pss: %ld", &kib) != 1) {}
    if (file) fclose(file);
    return kib;
}

static long least(long a, long b) { return a < b ? a : b; }

int main(int argc, char **argv) {
    start(&argc, &argv);
    require(argc >= 4, "usage: messages WORK BYTES SAMPLES [checkpoints]");
    const struct work *work = WORKS, *end = WORKS + sizeof WORKS / sizeof *WORKS;
    while (work < end && strcmp(work->name, argv[1])) work++;
    require(work < end, "no such work");
    bytes = atoi(argv[2]);
    size_t room = (size_t)bytes * (work->round == all_to_all ? size : work->messages);
    /* Not zeros, which a disk may skip, and ordinary numbers when taken as doubles. */
    out = filled(room, 0x3f);
    in = filled(room, 0x3f);
    interval = least((CHECKPOINT_BYTES + bytes - 1) / bytes, CHECKPOINT_MESSAGES) / work->messages;

    int restored;
    takes_any = !strcmp(work->name, "wildcard");
    checkpoints = argc > 4 && !strcmp(argv[4], "checkpoints");
    require(!checkpoints || (!dalsegno_protect(0, &rounds_done, sizeof rounds_done) && !dalsegno_restore(&restored)),
            "cannot restore");

    time_rounds(work, 2);
    double each = time_rounds(work, least(interval, 20));
    each = time_rounds(work, least(WARM_UP_INTERVALS * interval, 1 + LONGEST_WARM_UP / each));
    each = time_rounds(work, 1 + SHORTEST_SAMPLE / each);
    long rounds = 1 + SHORTEST_SAMPLE / each;
    /* Whole intervals, unless a checkpoint is too rare to matter. */
    if (each * interval < LONGEST_SAMPLE) rounds = (rounds + interval - 1) / interval * interval;
    for (int sample = atoi(argv[3]); sample > 0; sample--) {
        each = time_rounds(work, rounds);
        if (rank == 0) printf("microseconds %.4f\n", each * 1e6 / work->divisor);
    }
    if (rank == 0) printf("memory %ld\n", share_of_memory());
    return MPI_Finalize();
}
