/* Rank 1 dies once, unless a drill is to kill it, and then sends or writes something else, as argv[1] says. It prints the line that does that. */
#include "../stage.h"

#define HERE(call) (printf("line %d\n", __LINE__), fflush(stdout), call)

static uint64_t cycles(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return life;
#endif
}

__attribute__((noinline)) void pass_on(void *data, int len) {
    if (rank == 1) HERE(MPI_Send(data, len, MPI_BYTE, 0, 7, WORLD));
    else MPI_Recv(data, len, MPI_BYTE, 1, 7, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

static void pointer(void) {
    char places[2][64];
    struct { double value; char *place; } node = {1.5, places[life > 0]};
    pass_on(&node, sizeof node);
}

static void counter(void) {
    uint64_t stamped[4] = {1, 2, 3, cycles()};
    pass_on(stamped, sizeof stamped);
}

static void padding(void) {
    struct { double mass; int kind; } particle;
    memset(&particle, life ? 0x11 : 0xee, sizeof particle);
    particle.mass = 1, particle.kind = 2;
    pass_on(&particle, sizeof particle);
}

static void large(void) {
    int *values = filled(3 * MIB, 1);
    values[2500000] = life > 0;
    pass_on(values, 3 * MIB * sizeof *values);
}

static void strided(void) {
    double matrix[100][2] = {{0}};
    MPI_Datatype column;
    MPI_Type_vector(100, 1, 2, MPI_DOUBLE, &column);
    matrix[50][0] = life ? 2.5 : 1.5;
    if (rank == 1) HERE(MPI_Ssend(matrix, 1, committed(column), 0, 0, WORLD));
    else MPI_Recv(matrix, 100, MPI_DOUBLE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

static void sum(void) {
    double energy = life ? 0.1 + 0.2 : 0.3;
    HERE(MPI_Allreduce(MPI_IN_PLACE, &energy, 1, MPI_DOUBLE, MPI_SUM, WORLD));
}

static void other_call(void) {
    int value = 0;
    if (rank == 1 && life) HERE(MPI_Barrier(WORLD));
    MPI_Bcast(&value, 1, MPI_INT, 1, WORLD);
}

static void file(void) {
    FILE *log = fopen(rank ? "log" : "other", "w");
    fprintf(log, "step 1\n"), fflush(log);
    fprintf(log, "took %.2f seconds\n", life ? 1.31 : 1.25), HERE(fclose(log));
}

int main(int argc, char **argv) {
    int played = 0;
    start_stage();
    PLAY(pointer);
    PLAY(counter);
    PLAY(padding);
    PLAY(large);
    PLAY(strided);
    PLAY(sum);
    PLAY(other_call);
    PLAY(file);
    CHECK(played);
    if (rank == 1 && argc == 2) die_in_life(0);
    return MPI_Finalize();
}
