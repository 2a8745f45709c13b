/* Every reducing collective, with an operation that does not commute, on a type with gaps. */
#include "../check.h"

/* The map x -> scale * x + shift. Its datatype skips the gaps, and so starts after the struct does. */
typedef struct {
    uint32_t gap, scale, other_gap, shift;
} Map;

static int nonblocking, in_place, count, root;
static MPI_Datatype map_type;
static MPI_Op composition;

static void compose(void *first, void *second, int *length, MPI_Datatype *type) {
    CHECK(*type == map_type);
    Map *a = first, *b = second;
    for (int i = 0; i < *length; i++) {
        b[i].shift += b[i].scale * a[i].shift;
        b[i].scale *= a[i].scale;
    }
}

static Map map_of(int member, int index) {
    return (Map){7, pattern(member, 2 * index) | 1, 7, pattern(member, 2 * index + 1)};
}

static Map *maps(int length, int own) {
    Map *made = malloc((length + 1) * sizeof *made);
    for (int i = 0; i <= length; i++) made[i] = own && i < length ? map_of(rank, i) : (Map){7, 0, 7, 0};
    return made;
}

/* `found` must be elements `first` onwards of the composition over so many ranks. */
static void expect(const Map *found, int first, int length, int members) {
    for (int i = 0, one = 1; i < length; i++) {
        Map expected = map_of(0, first + i);
        for (int member = 1; member < members; member++) {
            Map next = map_of(member, first + i);
            compose(&expected, &next, &one, &map_type);
            expected = next;
        }
        CHECK(!memcmp(&found[i], &expected, sizeof expected));
    }
}

typedef enum { REDUCE, ALL_REDUCE, SCAN, EXCLUSIVE_SCAN, SCATTER_BLOCK, SCATTER, FORMS } Form;

static void reduce(Form form) {
    int counts[MAX_RANKS], total = 0, first = 0;
    for (int i = 0; i < size; i++) {
        counts[i] = form != SCATTER ? count : i % 3 == 1 ? 0 : count + i;
        total += counts[i], first += i < rank ? counts[i] : 0;
    }
    int length = form < SCATTER_BLOCK ? count : total, kept = in_place && (form != REDUCE || rank == root);
    Map *mine = maps(length, 1), *in = maps(length, kept);
    void *out = kept ? MPI_IN_PLACE : mine;
    switch (form) {
    case REDUCE:
        EITHER(MPI_Reduce, MPI_Ireduce, out, rank == root ? in : NULL, count, map_type, composition, root, WORLD);
        if (rank == root) expect(in, 0, count, size);
        break;
    case ALL_REDUCE:
        EITHER(MPI_Allreduce, MPI_Iallreduce, out, in, count, map_type, composition, WORLD);
        expect(in, 0, count, size);
        break;
    case SCAN:
        EITHER(MPI_Scan, MPI_Iscan, out, in, count, map_type, composition, WORLD);
        expect(in, 0, count, rank + 1);
        break;
    case EXCLUSIVE_SCAN:
        EITHER(MPI_Exscan, MPI_Iexscan, out, in, count, map_type, composition, WORLD);
        if (rank > 0 || kept) expect(in, 0, count, rank);
        break;
    case SCATTER_BLOCK:
        EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, count, map_type, composition, WORLD);
        expect(in, first, count, size);
        break;
    default:
        EITHER(MPI_Reduce_scatter, MPI_Ireduce_scatter, out, in, counts, map_type, composition, WORLD);
        expect(in, first, counts[rank], size);
    }
    EQUAL(in[length].scale, 0);
    for (int i = 0; i < length; i++) EQUAL(mine[i].shift, map_of(rank, i).shift);
    free(mine), free(in);
}

static void local(void) {
    Map first = map_of(0, 0), second = map_of(1, 0);
    int commutes;
    MPI_Reduce_local(&first, &second, 1, map_type, composition);
    expect(&second, 0, 1, 2);
    MPI_Op_commutative(composition, &commutes), CHECK(!commutes);
    MPI_Op_commutative(MPI_SUM, &commutes), CHECK(commutes);
}

/* Rounding depends on the order, but all ranks must get the same bits. */
static void every_rank_gets_the_same_sum(void) {
    for (int length = 3; length <= LARGE; length += LARGE - 3) {
        double *sums = malloc(2 * length * sizeof *sums), *theirs = sums + length;
        for (int i = 0; i < length; i++) sums[i] = 1.0 / (1 + pattern(rank, i) % 1000);
        MPI_Allreduce(MPI_IN_PLACE, sums, length, MPI_DOUBLE, MPI_SUM, WORLD);
        MPI_Sendrecv(sums, length, MPI_DOUBLE, right, 0, theirs, length, MPI_DOUBLE, left, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(!memcmp(sums, theirs, length * sizeof *sums));
        for (int i = 0; i < length; i++) {
            for (int member = 0; member < size; member++) sums[i] -= 1.0 / (1 + pattern(member, i) % 1000);
            CHECK(sums[i] < 1e-13 && sums[i] > -1e-13);
        }
        free(sums);
    }
}

int main(void) {
    const int counts[] = {0, 2, LARGE / 12};
    MPI_Datatype fields;
    start();
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 3}, MPI_UINT32_T, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(Map), &map_type);
    MPI_Type_commit(&map_type);
    MPI_Op_create(compose, 0, &composition);
    /* On 2^k ranks, MPICH 4.0's reduce-scatter overruns a type that starts late. */
    Form forms = is_native() && !(size & (size - 1)) ? SCATTER_BLOCK : FORMS;
    for (int trial = 0; trial < 4 * LENGTH(counts); trial++) {
        nonblocking = trial % 2, in_place = trial / 2 % 2, count = counts[trial / 4], root = trial % size;
        for (Form form = REDUCE; form < forms; form++) reduce(form);
        show("%d maps, non-blocking %d, in place %d: passed", count, nonblocking, in_place);
    }
    RUN(local);
    RUN(every_rank_gets_the_same_sum);
    MPI_Op_free(&composition);
    CHECK(composition == MPI_OP_NULL);
    MPI_Type_free(&map_type), MPI_Type_free(&fields);
    return MPI_Finalize();
}
