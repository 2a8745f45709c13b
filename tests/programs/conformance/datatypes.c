/* Datatype constructors: their bounds, their contents and the bytes that they select. */
#include "../check.h"

enum { ARENA = 1 << 16 };

static int is_named(MPI_Datatype type) {
    int integers, addresses, types, combiner;
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    return combiner == MPI_COMBINER_NAMED;
}

static void write_contents(FILE *text, MPI_Datatype type) {
    int integer_count, address_count, type_count, combiner, integers[32];
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Aint addresses[8];
    MPI_Datatype types[8];
    MPI_Type_get_envelope(type, &integer_count, &address_count, &type_count, &combiner);
    if (combiner == MPI_COMBINER_NAMED) {
        MPI_Type_get_name(type, name, &integer_count);
        fprintf(text, " %s", name);
        return;
    }
    MPI_Type_get_contents(type, integer_count, address_count, type_count, integers, addresses, types);
    fprintf(text, " (combiner %d:", combiner);
    for (int i = 0; i < integer_count; i++) fprintf(text, " %d", integers[i]);
    for (int i = 0; i < address_count; i++) fprintf(text, " @%ld", (long)addresses[i]);
    for (int i = 0; i < type_count; i++) {
        write_contents(text, types[i]);
        if (!is_named(types[i])) MPI_Type_free(&types[i]);
    }
    fprintf(text, ")");
}

/* Sends two of the type round the ring, and returns a digest of where their bytes landed. */
static uint64_t footprint(MPI_Datatype type, int bytes) {
    static unsigned char out[ARENA], in[ARENA], packed[ARENA];
    uint64_t digest = 0;
    int position = 0;
    for (int i = 0; i < ARENA; i++) out[i] = 1 + pattern(0, i) % 255, in[i] = 0;
    MPI_Sendrecv(out + ARENA / 2, 2, type, right, 0, in + ARENA / 2, 2, type, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Pack(in + ARENA / 2, 2, type, packed, ARENA, &position, WORLD);
    EQUAL(position, 2 * bytes);
    for (int i = 0; i < ARENA; i++) {
        CHECK(!in[i] || in[i] == out[i]);
        if (in[i]) digest = mix(digest + i);
    }
    for (int i = 0; i < position; i++) digest = mix(digest + packed[i]);
    return digest;
}

/* Checks the size and bounds, shows the rest, and frees the type. */
static void examine(MPI_Datatype type, int expected_bytes, MPI_Aint expected_lower, MPI_Aint expected_extent) {
    MPI_Aint lower, extent, true_lower, true_extent;
    MPI_Count wide_bytes, wide_lower, wide_extent;
    char contents[800];
    int bytes;
    FILE *text = fmemopen(contents, sizeof contents, "w");
    write_contents(text, type);
    fclose(text);
    MPI_Type_commit(&type);
    MPI_Type_size(type, &bytes);
    MPI_Type_size_x(type, &wide_bytes);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_extent_x(type, &wide_lower, &wide_extent);
    CHECK(wide_bytes == bytes && wide_lower == lower && wide_extent == extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    MPI_Type_get_true_extent_x(type, &wide_lower, &wide_extent);
    CHECK(wide_lower == true_lower && wide_extent == true_extent);
    show("%s: true bounds %ld + %ld, footprint %016lx", contents, bytes ? (long)true_lower : 0,
         bytes ? (long)true_extent : 0, (unsigned long)footprint(type, bytes));
    EQUAL(bytes, expected_bytes);
    EQUAL(lower, expected_lower);
    EQUAL(extent, expected_extent);
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
}

static void predefined(void) {
    const MPI_Datatype types[] = {
        MPI_CHAR, MPI_SIGNED_CHAR, MPI_UNSIGNED_CHAR, MPI_BYTE, MPI_WCHAR, MPI_SHORT, MPI_UNSIGNED_SHORT,
        MPI_INT, MPI_UNSIGNED, MPI_LONG, MPI_UNSIGNED_LONG, MPI_FLOAT, MPI_DOUBLE, MPI_LONG_DOUBLE,
        MPI_LONG_LONG, MPI_UNSIGNED_LONG_LONG, MPI_PACKED, MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T,
        MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T, MPI_C_BOOL, MPI_C_FLOAT_COMPLEX,
        MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_FLOAT_INT,
        MPI_DOUBLE_INT, MPI_LONG_INT, MPI_SHORT_INT, MPI_2INT, MPI_LONG_DOUBLE_INT, MPI_INTEGER, MPI_REAL,
        MPI_DOUBLE_PRECISION, MPI_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_LOGICAL, MPI_CHARACTER, MPI_2INTEGER,
        MPI_2REAL, MPI_2DOUBLE_PRECISION, MPI_REAL4, MPI_REAL8, MPI_COMPLEX8, MPI_COMPLEX16, MPI_INTEGER1,
        MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_CXX_BOOL, MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX};
    for (int i = 0; rank == 0 && i < LENGTH(types); i++) {
        char name[MPI_MAX_OBJECT_NAME];
        MPI_Aint lower, extent, true_extent;
        int bytes, length;
        MPI_Type_get_name(types[i], name, &length);
        MPI_Type_size(types[i], &bytes);
        MPI_Type_get_true_extent(types[i], &lower, &true_extent);
        MPI_Type_get_extent(types[i], &lower, &extent);
        CHECK(is_named(types[i]) && lower == 0);
        show("%s: %d bytes, extent %ld, true extent %ld", name, bytes, (long)extent, (long)true_extent);
    }
}

static void regular(void) {
    MPI_Datatype type;
    MPI_Type_contiguous(5, MPI_INT, &type), examine(type, 20, 0, 20);
    MPI_Type_contiguous(0, MPI_INT, &type), examine(type, 0, 0, 0);
    MPI_Type_contiguous(3, MPI_SHORT_INT, &type), examine(type, 18, 0, 24);
    MPI_Type_contiguous(3, MPI_DOUBLE_INT, &type), examine(type, 36, 0, 48);
    MPI_Type_vector(3, 2, 4, MPI_INT, &type), examine(type, 24, 0, 40);
    MPI_Type_vector(3, 1, -2, MPI_DOUBLE, &type), examine(type, 24, -32, 40);
    MPI_Type_vector(3, 1, -1, MPI_INT, &type), examine(type, 12, -8, 12);
    MPI_Type_vector(0, 2, 4, MPI_INT, &type), examine(type, 0, 0, 0);
    MPI_Type_create_hvector(4, 3, 7, MPI_CHAR, &type), examine(type, 12, 0, 24);
    MPI_Type_dup(MPI_FLOAT, &type), examine(type, 4, 0, 4);
}

static void irregular(void) {
    const int lengths[] = {2, 0, 1, 3}, places[] = {9, 50, -2, 3};
    const MPI_Aint offsets[] = {40, 800, -8, 8};
    MPI_Datatype type;
    MPI_Type_indexed(4, lengths, places, MPI_INT, &type), examine(type, 24, -8, 52);
    MPI_Type_create_hindexed(4, lengths, offsets, MPI_DOUBLE, &type), examine(type, 48, -8, 64);
    MPI_Type_create_indexed_block(4, 2, places, MPI_SHORT, &type), examine(type, 16, -4, 108);
    MPI_Type_create_hindexed_block(4, 2, offsets, MPI_INT, &type), examine(type, 32, -8, 816);
    /* No gaps, but out of order. */
    MPI_Type_create_indexed_block(3, 1, (int[]){2, 0, 1}, MPI_INT, &type), examine(type, 12, 0, 12);
    MPI_Type_indexed(1, (int[]){4}, (int[]){3}, MPI_INT, &type), examine(type, 16, 12, 16);
}

static MPI_Datatype pair_of(MPI_Datatype first, MPI_Datatype second, MPI_Aint offset) {
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offset}, (MPI_Datatype[]){first, second}, &type);
    return type;
}

static void structures_and_resizing(void) {
    MPI_Datatype padded = pair_of(MPI_DOUBLE, MPI_CHAR, 8), resized, type;
    MPI_Type_vector(2, 2, 3, padded, &type), examine(type, 36, 0, 80);
    examine(pair_of(MPI_CHAR, padded, 8), 10, 0, 24);
    MPI_Type_dup(padded, &type), examine(type, 9, 0, 16);
    examine(padded, 9, 0, 16);
    examine(pair_of(MPI_CHAR, MPI_SHORT, 2), 3, 0, 4);

    MPI_Type_create_resized(MPI_INT, -4, 12, &resized);
    MPI_Type_contiguous(3, resized, &type), examine(type, 12, -4, 36);
    MPI_Type_indexed(2, (int[]){1, 2}, (int[]){4, 1}, resized, &type), examine(type, 12, 8, 48);
    MPI_Type_create_resized(resized, 0, 4, &type), examine(type, 4, 0, 4);
    examine(pair_of(resized, MPI_DOUBLE, 16), 12, -4, IS_OPEN_MPI ? 12 : 32);
    examine(resized, 4, -4, 12);
    MPI_Type_create_resized(MPI_INT, 0, -8, &type), examine(type, 4, 0, -8);
}

static void subarrays(void) {
    const int whole[] = {4, 5, 6}, part[] = {2, 3, 2}, corner[] = {1, 2, 3};
    MPI_Datatype type;
    MPI_Type_create_subarray(3, whole, part, corner, MPI_ORDER_C, MPI_INT, &type), examine(type, 48, 0, 480);
    MPI_Type_create_subarray(3, whole, part, corner, MPI_ORDER_FORTRAN, MPI_DOUBLE_INT, &type);
    examine(type, 144, 0, 1920);
    MPI_Type_create_subarray(1, whole, part, corner, MPI_ORDER_C, MPI_CHAR, &type), examine(type, 2, 0, 4);
}

static int owner(int index, int length, int distribution, int block, int processes) {
    if (distribution == MPI_DISTRIBUTE_NONE) return 0;
    if (block == MPI_DISTRIBUTE_DFLT_DARG)
        block = distribution == MPI_DISTRIBUTE_BLOCK ? (length + processes - 1) / processes : 1;
    return index / block % processes;
}

static void distributed_arrays(void) {
    enum { BLOCK = MPI_DISTRIBUTE_BLOCK, CYCLIC = MPI_DISTRIBUTE_CYCLIC, USUAL = MPI_DISTRIBUTE_DFLT_DARG };
    const struct {
        int lengths[2], ways[2], blocks[2], grid[2];
    } cases[] = {
        {{7, 10}, {BLOCK, BLOCK}, {USUAL, USUAL}, {2, 3}},
        {{7, 11}, {CYCLIC, CYCLIC}, {2, 3}, {3, 2}},
        {{5, 9}, {BLOCK, CYCLIC}, {4, USUAL}, {3, 2}},
        {{3, 13}, {MPI_DISTRIBUTE_NONE, CYCLIC}, {USUAL, 4}, {1, 6}},
    };
    int whole[80], part[80];
    for (int i = 0; i < LENGTH(whole); i++) whole[i] = i;
    for (int trial = 0; trial < LENGTH(cases) * 12; trial++) {
        int process = trial % 6, fortran = trial / 6 % 2, taken = 0;
        const int *lengths = cases[trial / 12].lengths, *ways = cases[trial / 12].ways;
        const int *blocks = cases[trial / 12].blocks, *grid = cases[trial / 12].grid;
        MPI_Datatype type;
        MPI_Status status;
        MPI_Aint lower, extent;
        MPI_Type_create_darray(6, process, 2, lengths, ways, blocks, grid, fortran ? MPI_ORDER_FORTRAN : MPI_ORDER_C,
                               MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Type_get_extent(type, &lower, &extent);
        CHECK(lower == 0 && extent == 4 * lengths[0] * lengths[1]);
        MPI_Sendrecv(whole, 1, type, 0, 0, part, LENGTH(part), MPI_INT, 0, 0, MPI_COMM_SELF, &status);
        for (int i = 0; i < lengths[0] * lengths[1]; i++) {
            int row = fortran ? i % lengths[0] : i / lengths[1], column = fortran ? i / lengths[0] : i % lengths[1];
            if (owner(row, lengths[0], ways[0], blocks[0], grid[0]) == process / grid[1] &&
                owner(column, lengths[1], ways[1], blocks[1], grid[1]) == process % grid[1])
                EQUAL(part[taken++], i);
        }
        EQUAL(count_of(&status, MPI_INT), taken);
        if (trial % 12 == 1) examine(type, 4 * taken, lower, extent);
        else MPI_Type_free(&type);
    }
}

static int size_of(MPI_Datatype type) {
    int bytes;
    MPI_Type_size(type, &bytes);
    return bytes;
}

static void names_and_fortran_kinds(void) {
    MPI_Datatype type;
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_get_name(type, name, &length);
    EQUAL(length, 0);
    MPI_Type_set_name(type, "two ints");
    MPI_Type_get_name(type, name, &length);
    CHECK(length == 8 && !strcmp(name, "two ints"));
    MPI_Type_free(&type);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type), EQUAL(size_of(type), 8);
    MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 2, &type), EQUAL(size_of(type), 2);
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 8, &type), EQUAL(size_of(type), 8);
    MPI_Type_create_f90_integer(9, &type), EQUAL(size_of(type), 4);
    MPI_Type_create_f90_complex(6, MPI_UNDEFINED, &type), EQUAL(size_of(type), 8);
    MPI_Type_create_f90_real(15, 300, &type), EQUAL(size_of(type), 8);
    double sum = 0.5;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, type, MPI_SUM, WORLD);
    CHECK(sum == 0.5 * size);
}

static void larger_than_an_int(void) {
    MPI_Datatype row, type;
    MPI_Count bytes;
    MPI_Type_vector(1 << 20, 1, 2, MPI_DOUBLE, &row);
    MPI_Type_contiguous(1 << 20, row, &type);
    MPI_Type_size_x(type, &bytes);
    CHECK(bytes == 8LL << 40 && size_of(type) == MPI_UNDEFINED);
    MPI_Type_free(&type), MPI_Type_free(&row);
}

/* MPI 3.0 removed these, but programs that were built long ago call them. */
static void removed_calls(void) {
#ifdef HAS_REMOVED_CALLS
    MPI_Datatype type;
    MPI_Aint lower, upper, extent;
    MPI_Type_hvector(2, 1, 12, MPI_INT, &type), examine(type, 8, 0, 16);
    MPI_Type_hindexed(2, (int[]){1, 2}, (MPI_Aint[]){16, 4}, MPI_INT, &type), examine(type, 12, 4, 16);
    MPI_Type_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){-4, 0, 20}, (MPI_Datatype[]){MPI_LB, MPI_INT, MPI_UB}, &type);
    MPI_Type_lb(type, &lower), MPI_Type_ub(type, &upper), MPI_Type_extent(type, &extent);
    CHECK(lower == -4 && upper == 20 && extent == 24);
    MPI_Type_free(&type);
    MPI_Address(&extent, &lower);
    CHECK(lower == (MPI_Aint)&extent);
#endif
}

int main(void) {
    start();
    RUN(predefined);
    RUN(regular);
    RUN(irregular);
    RUN(structures_and_resizing);
    RUN(subarrays);
    RUN(distributed_arrays);
    RUN_UNLESS_NATIVE(IS_OTHER_MPICH, names_and_fortran_kinds);
    RUN(larger_than_an_int);
    RUN(removed_calls);
    return MPI_Finalize();
}
