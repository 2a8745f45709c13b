/* MPI-IO. Each test has a file of its own, and reads it back past MPI too. */
#include "../check.h"

#include <arpa/inet.h>

#define N 6
#define NEW (MPI_MODE_CREATE | MPI_MODE_RDWR)

static int large, out[N], in[N];
static MPI_File file;
static MPI_Status status;
static MPI_Request request;

static void open_new(const char *name, int mode) {
    char path[64];
    sprintf(path, "%s-%d", name, large);
    EQUAL(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
}

static void settle(void) { MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file); }

/* Closes the file, which must have so many numbers. */
static int *contents(const char *name, size_t count) {
    char path[64];
    int *values = blank(count);
    MPI_File_close(&file), MPI_Barrier(WORLD);
    sprintf(path, "%s-%d", name, large);
    FILE *stream = fopen(path, "r");
    CHECK(stream && file == MPI_FILE_NULL);
    EQUAL(fread(values, sizeof(int), count + 1, stream), count);
    fclose(stream);
    return values;
}

#define DATA(buffer) buffer, N, MPI_INT
#define AND_WAIT(call) (call, MPI_Wait(&request, &status))
/* One access in each of the ways that a rank has to name its own place. */
#define OWN_PLACE(form, verb, buffer, offset)                                                                      \
    switch (MPI_File_seek(file, form < 5 ? offset : 0, MPI_SEEK_SET), form) {                                      \
    case 0: SIZED(MPI_File_##verb, file, DATA(buffer), &status); break;                                            \
    case 1: SIZED(MPI_File_##verb##_all, file, DATA(buffer), &status); break;                                      \
    case 2: AND_WAIT(SIZED(MPI_File_i##verb, file, DATA(buffer), &request)); break;                                \
    case 3: AND_WAIT(SIZED(MPI_File_i##verb##_all, file, DATA(buffer), &request)); break;                          \
    case 4: SIZED(MPI_File_##verb##_all_begin, file, DATA(buffer)), MPI_File_##verb##_all_end(file, buffer, &status); break; \
    case 5: SIZED(MPI_File_##verb##_at, file, offset, DATA(buffer), &status); break;                               \
    case 6: SIZED(MPI_File_##verb##_at_all, file, offset, DATA(buffer), &status); break;                           \
    case 7: AND_WAIT(SIZED(MPI_File_i##verb##_at, file, offset, DATA(buffer), &request)); break;                   \
    case 8: AND_WAIT(SIZED(MPI_File_i##verb##_at_all, file, offset, DATA(buffer), &request)); break;               \
    default: SIZED(MPI_File_##verb##_at_all_begin, file, offset, DATA(buffer)), MPI_File_##verb##_at_all_end(file, buffer, &status); \
    }

/* Each rank sees every `size`th number, from its rank on. */
static void interleave(const char *representation) {
    MPI_Datatype mine;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &mine), MPI_Type_commit(&mine);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, mine, representation, MPI_INFO_NULL);
    MPI_Type_free(&mine);
}

static void own_places(void) {
    MPI_Offset position, byte;
    open_new("own", NEW), interleave("native");
    for (int form = 0; form < 10; form++) {
        fill(out, N, 10 * rank + form), memset(in, 0, sizeof in);
        OWN_PLACE(form, write, out, form * N);
        MPI_File_get_position(file, &position);
        EQUAL(position, form < 5 ? (form + 1) * N : 0);
        settle();
        OWN_PLACE(form, read, in, form * N);
        CHECK(holds(in, N, 10 * rank + form));
    }
    MPI_File_get_byte_offset(file, 2, &byte);
    EQUAL(byte, (2 * size + rank) * sizeof(int));
    int *values = contents("own", 10 * N * size);
    for (int i = 0; i < 10 * N * size; i++) EQUAL(values[i], pattern(10 * (i % size) + i / size / N, i / size % N));
    free(values);
}

static void shared_pointer(void) {
    MPI_Offset position;
    int seen = 0;
    open_new("shared", NEW), MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    fill(out, N, rank);
    SIZED(MPI_File_write_ordered, file, DATA(out), &status);
    SIZED(MPI_File_write_ordered_begin, file, DATA(out)), MPI_File_write_ordered_end(file, out, &status);
    settle(), MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    SIZED(MPI_File_read_ordered, file, DATA(in), &status);
    CHECK(holds(in, N, rank) && count_of(&status, MPI_INT) == N);
    memset(in, 0, sizeof in);
    SIZED(MPI_File_read_ordered_begin, file, DATA(in)), MPI_File_read_ordered_end(file, in, &status);
    CHECK(holds(in, N, rank));
    /* All write the same, as the order is left to chance. */
    fill(out, N, 99), MPI_Barrier(WORLD);
    SIZED(MPI_File_write_shared, file, DATA(out), &status), AND_WAIT(SIZED(MPI_File_iwrite_shared, file, DATA(out), &request));
    settle(), MPI_File_get_position_shared(file, &position), MPI_Barrier(WORLD);
    EQUAL(position, 4 * N * size);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    for (int turn = 0; turn < 2; turn++) {
        if (turn) AND_WAIT(SIZED(MPI_File_iread_shared, file, DATA(in), &request));
        else SIZED(MPI_File_read_shared, file, DATA(in), &status);
        for (int writer = 0; writer < size; writer++) seen += holds(in, N, writer) << 2 * writer;
    }
    MPI_Allreduce(MPI_IN_PLACE, &seen, 1, MPI_INT, MPI_SUM, WORLD);
    for (int writer = 0; writer < size; writer++) EQUAL(seen >> 2 * writer & 3, 2);
    int *values = contents("shared", 4 * N * size);
    for (int block = 0; block < 4 * size; block++) CHECK(holds(values + block * N, N, block < 2 * size ? block % size : 99));
    free(values);
}

static void in_both_sizes(void) {
    for (large = 0; large < 2; large++) own_places(), shared_pointer();
}

/* Columns of a matrix, with a gap after each rank's that must keep what it had. */
static void gathered_around_gaps(void) {
    int rows = 5000, sizes[] = {rows, 8 * size}, mine[] = {rows, 7}, starts[] = {0, 8 * rank}, total = rows * 8 * size;
    int *old = filled(total, 50), *values = filled(rows * 7, rank), *back = blank(rows * 7);
    MPI_Datatype columns;
    open_new("gaps", NEW);
    if (rank == 0) MPI_File_write_at(file, 0, old, total, MPI_INT, &status);
    settle();
    MPI_Type_create_subarray(2, sizes, mine, starts, MPI_ORDER_C, MPI_INT, &columns), MPI_Type_commit(&columns);
    MPI_File_set_view(file, 0, MPI_INT, columns, "native", MPI_INFO_NULL), MPI_Type_free(&columns);
    MPI_File_write_all(file, values, rows * 7, MPI_INT, &status), settle();
    MPI_File_read_at_all(file, 0, back, rows * 7, MPI_INT, &status);
    CHECK(holds(back, rows * 7, rank) && count_of(&status, MPI_INT) == rows * 7);
    int *found = contents("gaps", total);
    for (int i = 0; i < total; i++) EQUAL(found[i], i % 8 == 7 ? old[i] : pattern(i / 8 % size, i / 8 / size * 7 + i % 8));
    free(old), free(values), free(back), free(found);
}

static void external32(void) {
    MPI_Aint extent;
    open_new("external", NEW), MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL);
    fill(out, N, rank), MPI_File_write_at(file, N * rank, DATA(out), &status), settle();
    MPI_File_read_at(file, N * right, DATA(in), &status), MPI_File_get_type_extent(file, MPI_LONG, &extent);
    CHECK(holds(in, N, right) && extent == 4);
#if MPI_VERSION >= 4
    MPI_Count wide;
    MPI_File_get_type_extent_c(file, MPI_DOUBLE, &wide);
    EQUAL(wide, 8);
#endif
    int *values = contents("external", N * size);
    for (int i = 0; i < N * size; i++) EQUAL(ntohl(values[i]), pattern(i / N, i % N));
    free(values);
}

static int complement(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset position, void *is_write) {
    int *values = (int *)user + position, *bytes = (int *)stored;
    for (int i = 0; i < count; i++) is_write ? (bytes[i] = ~values[i]) : (values[i] = ~bytes[i]);
    return MPI_SUCCESS;
}

static int to_file(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset position, void *extra) {
    return complement(user, type, count, stored, position, stored);
}

static int four_bytes(MPI_Datatype type, MPI_Aint *extent, void *extra) { return *extent = 4, MPI_SUCCESS; }

static void own_representation(void) {
    EQUAL(MPI_Register_datarep("complement", complement, to_file, four_bytes, NULL), MPI_SUCCESS);
#if MPI_VERSION >= 4
    FAILS(MPI_Register_datarep_c("complement", MPI_CONVERSION_FN_NULL_C, MPI_CONVERSION_FN_NULL_C, four_bytes, NULL), MPI_ERR_DUP_DATAREP);
#endif
    open_new("complement", NEW), interleave("complement");
    fill(out, N, rank), MPI_File_write_all(file, DATA(out), &status), MPI_File_read_at(file, 0, DATA(in), &status);
    CHECK(holds(in, N, rank));
    int *values = contents("complement", N * size);
    for (int i = 0; i < N * size; i++) EQUAL(values[i], ~pattern(i % size, i / size));
    free(values);
}

static void properties(void) {
    char representation[MPI_MAX_DATAREP_STRING];
    int mode, is_atomic, members;
    MPI_Offset bytes, start;
    MPI_Datatype etype, filetype;
    MPI_Group group;
    MPI_Info info;
    open_new("properties", NEW | MPI_MODE_DELETE_ON_CLOSE);
    MPI_File_get_amode(file, &mode), MPI_File_get_group(file, &group), MPI_Group_size(group, &members), MPI_Group_free(&group);
    MPI_File_get_info(file, &info), MPI_File_set_info(file, info), MPI_Info_free(&info);
    MPI_File_get_view(file, &start, &etype, &filetype, representation);
    CHECK(mode == (NEW | MPI_MODE_DELETE_ON_CLOSE) && members == size);
    CHECK(start == 0 && etype == MPI_BYTE && !strcmp(representation, "native"));
    MPI_File_set_atomicity(file, 1), MPI_File_get_atomicity(file, &is_atomic);
    MPI_File_preallocate(file, 100), MPI_File_get_size(file, &bytes), MPI_Barrier(WORLD);
    CHECK(is_atomic && bytes == 100);
    MPI_File_set_size(file, 8), MPI_File_get_size(file, &bytes), MPI_File_read_at(file, 0, DATA(in), &status);
    CHECK(bytes == 8 && count_of(&status, MPI_INT) == 2);
    MPI_File_close(&file), MPI_Barrier(WORLD);
    FAILS(MPI_File_open(WORLD, "properties-2", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
}

static int handled;

static void note(MPI_File *which, int *code, ...) { handled = *which == file ? class_of(*code) : -1; }

static void errors(void) {
    MPI_Errhandler handler, current;
    FAILS(MPI_File_open(WORLD, "own-0", MPI_MODE_RDONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file), MPI_ERR_AMODE);
    FAILS(MPI_File_open(WORLD, "own-0", NEW | MPI_MODE_EXCL, MPI_INFO_NULL, &file), MPI_ERR_FILE_EXISTS);
    MPI_File_open(WORLD, "own-0", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    FAILS(MPI_File_write(file, DATA(out), &status), MPI_ERR_READ_ONLY), FAILS(MPI_File_seek(file, -1, MPI_SEEK_SET), MPI_ERR_ARG);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "cuneiform", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_Datatype falling;
    MPI_Type_create_indexed_block(2, 1, (int[]){3, 0}, MPI_INT, &falling), MPI_Type_commit(&falling);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, falling, "native", MPI_INFO_NULL), IS_OPEN_MPI ? MPI_SUCCESS : MPI_ERR_IO);
    MPI_Type_free(&falling);
    MPI_File_create_errhandler(note, &handler), MPI_File_set_errhandler(file, handler);
    MPI_File_get_errhandler(file, &current), MPI_File_call_errhandler(file, MPI_ERR_QUOTA);
    CHECK(current == handler && handled == MPI_ERR_QUOTA);
    MPI_Errhandler_free(&handler), MPI_Errhandler_free(&current), MPI_File_close(&file), MPI_Barrier(WORLD);
    if (rank == 0) {
        EQUAL(MPI_File_delete("own-0", MPI_INFO_NULL), MPI_SUCCESS);
        FAILS(MPI_File_delete("own-0", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
    }
}

int main(void) {
    start();
    RUN(in_both_sizes);
    RUN(gathered_around_gaps);
    RUN_UNLESS_NATIVE(1, external32);
    RUN_UNLESS_NATIVE(1, own_representation);
    RUN(properties);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI || IS_OTHER_MPICH, errors);
    return MPI_Finalize();
}
