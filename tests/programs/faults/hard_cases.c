/* Cases that have broken other MPIs. The argument names one. */
#include "../stage.h"

#include <sys/mman.h>

static unsigned char byte_at(size_t seed, size_t index) { return (index + seed) * 2654435761u >> 13; }

/* Contiguous bytes, and the same number with a gap after each. */
static void exchange(size_t bytes, MPI_Datatype type, int stride) {
    unsigned char *out = calloc(stride * bytes + 1, 1), *in = calloc(stride * (bytes + 2), 1);
    MPI_Request request;
    MPI_Status status;
    for (size_t i = 0; i < bytes; i++) out[stride * i] = byte_at(bytes + rank, i);
    (bytes % 2 ? MPI_Isend : MPI_Issend)(out, bytes, type, right, 0, WORLD, &request);
    MPI_Recv(in, bytes + 1, type, left, 0, WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EQUAL(count_of(&status, MPI_BYTE), bytes);
    for (size_t i = 0; i < bytes; i++) EQUAL(in[stride * i], byte_at(bytes + left, i));
    EQUAL(in[stride * bytes], 0);
    free(in), free(out);
}

/* Every transport's eager limit and fragment size is a power of two, or three times one. */
static void sizes(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &spaced);
    MPI_Type_commit(&spaced);
    for (size_t power = 1; power <= 4 * MIB; power *= 2)
        for (int multiple = 1; multiple <= (power < MIB ? 9 : 1); multiple += power < MIB / 8 ? 2 : 1)
            for (int off = -1; off <= 1; off++) {
                exchange(power * multiple + off, MPI_BYTE, 1);
                if (power * multiple <= MIB) exchange(power * multiple + off, spaced, 2);
            }
    MPI_Type_free(&spaced);
}

static void remapped_buffer(void) {
    size_t bytes = LARGE * sizeof(int);
    int *place = NULL;
    for (int round = 0; round < 10; round++) {
        int *buffer = mmap(place, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(buffer != MAP_FAILED && (!place || buffer == place));
        place = buffer;
        if (rank == 0) fill(buffer, LARGE, round), MPI_Send(buffer, LARGE, MPI_INT, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(buffer, LARGE, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(buffer, LARGE, round));
        munmap(buffer, bytes);
    }
}

/* The last acknowledgements are followed by silence. */
static void synchronous_flood(void) {
    enum { EACH = 4000 };
    static MPI_Request requests[EACH];
    static int values[EACH];
    int next[MAX_RANKS] = {0};
    for (int i = 0; rank > 0 && i < EACH; i++) values[i] = i, MPI_Issend(&values[i], 1, MPI_INT, 0, 0, WORLD, &requests[i]);
    if (rank > 0) MPI_Waitall(EACH, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; rank > 0 && i < 100; i++) MPI_Ssend(&(int){EACH + i}, 1, MPI_INT, 0, 0, WORLD);
    for (int i = 0; rank == 0 && i < (size - 1) * (EACH + 100); i++) {
        MPI_Status status;
        MPI_Recv(values, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
        EQUAL(values[0], next[status.MPI_SOURCE]++);
    }
}

/* 400 MB in messages that are eager on every transport. */
static void receiver_polls_another_communicator(void) {
    enum { COUNT = 1000, MESSAGES = 100000 };
    int *values = filled(COUNT, 0), found = 0;
    size_t before = private_bytes();
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    for (int i = 0; rank == 0 && i < MESSAGES; i++) values[0] = i, MPI_Send(values, COUNT, MPI_INT, 1, 0, WORLD);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, other);
    if (rank == 1) {
        while (!found) MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, other, &found, MPI_STATUS_IGNORE);
        CHECK(private_bytes() < before + 200 * MIB);
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Recv(values, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(values[0] == i && values[COUNT - 1] == pattern(0, COUNT - 1));
        }
    }
    MPI_Comm_free(&other);
}

/* The sender stays out of the library until the receiver has it all. */
static void sender_sleeps(void) {
    int *values = filled(8 * LARGE, rank);
    if (rank == 0) {
        MPI_Send(values, 8 * LARGE, MPI_INT, 1, 0, WORLD);
        memset(values, 0, 8 * LARGE * sizeof(int));
        raise_flag("sent");
        await_flag("received");
    } else {
        await_flag("sent");
        MPI_Recv(values, 8 * LARGE, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(values, 8 * LARGE, 0));
        raise_flag("received");
    }
}

static void a_million_starts(void) {
    enum { BURST = 1000 };
    MPI_Request request;
    size_t settled = 0;
    int value;
    if (rank == 0) MPI_Send_init(&value, 1, MPI_INT, 1, 0, WORLD, &request);
    else MPI_Recv_init(&value, 1, MPI_INT, 0, 0, WORLD, &request);
    for (int i = 0; i < 1000000; i++) {
        value = rank ? UNTOUCHED : i;
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EQUAL(value, i);
        if (i % BURST == 0) MPI_Barrier(WORLD);
        if (i == 50 * BURST) settled = private_bytes();
    }
    CHECK(private_bytes() < settled + 2 * MIB);
    MPI_Request_free(&request);
}

static void matched_probe_finds_nothing(void) {
    MPI_Message message;
    size_t before = private_bytes();
    int found, value;
    for (int i = 0; i < 200000; i++) {
        MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &message, MPI_STATUS_IGNORE);
        CHECK(!found);
    }
    CHECK(private_bytes() < before + MIB);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, right, 0, &value, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    EQUAL(value, left);
}

/* Neither side may hold a packed copy while the message is under way. */
static void strided_message_is_not_copied_whole(void) {
    enum { BLOCKS = 1 << 16, BLOCK = 256 };
    int *values = filled((size_t)BLOCKS * (BLOCK + 1), rank);
    size_t before = private_bytes();
    MPI_Datatype type;
    MPI_Request request;
    MPI_Type_vector(BLOCKS, BLOCK, BLOCK + 1, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0) MPI_Issend(values, 1, type, 1, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Irecv(values, 1, type, 0, 0, WORLD, &request);
    for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE)) CHECK(private_bytes() < before + 24 * MIB);
    for (size_t i = 0; i < (size_t)BLOCKS * (BLOCK + 1); i++)
        EQUAL(values[i], pattern(i % (BLOCK + 1) == BLOCK ? rank : 0, i));
    MPI_Type_free(&type);
}

/* As BLACS does: a buffer is used while a receive into it is pending, since the answer cannot come
 * before the question is sent. In a replay the answer is there from the start. */
static void answer_overwrites_the_question(void) {
    for (int trial = 0; trial < 4; trial++) {
        int count = trial % 2 ? LARGE : 1, *values = filled(count, 0);
        MPI_Request request;
        if (rank == 0) {
            MPI_Send(NULL, 0, MPI_INT, 1, 2, WORLD);
            MPI_Recv(values, count, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(values, count, 1));
            fill(values, count, 2);
            MPI_Send(values, count, MPI_INT, 1, 1, WORLD);
        } else {
            MPI_Irecv(values, count, MPI_INT, trial < 2 ? 0 : MPI_ANY_SOURCE, 1, WORLD, &request);
            MPI_Recv(NULL, 0, MPI_INT, 0, 2, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(values, count, 0));
            fill(values, count, 1);
            MPI_Send(values, count, MPI_INT, 0, 0, WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK(holds(values, count, 2));
        }
        free(values);
    }
    if (rank == 1) die_in_life(0);
}

/* The receiver dies with the message, and is given it again. */
static void huge(int words) {
    uint64_t *values = malloc((size_t)words * sizeof *values);
    MPI_Status status;
    MPI_Count bytes;
    CHECK(values);
    for (int i = 0; rank == 0 && i < words; i++) values[i] = mix(i);
    if (rank == 0) MPI_Send(values, words, MPI_UINT64_T, 1, 0, WORLD);
    if (rank == 1) {
        MPI_Recv(values, words, MPI_UINT64_T, 0, 0, WORLD, &status);
        MPI_Get_elements_x(&status, MPI_BYTE, &bytes);
        CHECK(bytes == 8LL * words && count_of(&status, MPI_UINT64_T) == words);
        for (int i = 0; i < words; i++) CHECK(values[i] == mix(i));
        die_in_life(0);
    }
    free(values);
}

/* The root has three children. The payloads fill less than a segment of its log, and several. */
static void broadcasts(void) {
    for (size_t count = 100; count < 2 * MIB; count *= 7) {
        int *values = rank == 0 ? filled(count, count) : blank(count);
        MPI_Bcast(values, count, MPI_INT, 0, WORLD);
        CHECK(holds(values, count, count));
        free(values);
    }
    if (rank == 1 || rank == 2) die_in_life(0);
}

static void over_2_gib(void) { huge((1 << 28) + 5); }
static void over_4_gib(void) { huge((1 << 29) + 5); }

int main(int argc, char **argv) {
    int played = 0;
    start_stage();
    PLAY(sizes);
    PLAY(remapped_buffer);
    PLAY(synchronous_flood);
    PLAY(receiver_polls_another_communicator);
    PLAY(sender_sleeps);
    PLAY(a_million_starts);
    PLAY(matched_probe_finds_nothing);
    PLAY(strided_message_is_not_copied_whole);
    PLAY(answer_overwrites_the_question);
    PLAY(broadcasts);
    PLAY(over_2_gib);
    PLAY(over_4_gib);
    CHECK(played);
    return MPI_Finalize();
}
