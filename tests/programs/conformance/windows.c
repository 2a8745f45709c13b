/* One-sided calls, in windows of the three kinds that are not shared. */
#include "../check.h"

#define N 6
/* Its bytes are a multiple of 16, or MPICH 4.0 fails with it. */
#define CELLS (2 * LARGE + 2)

enum { CREATED, ALLOCATED, DYNAMIC };

static int large, *cells;
static MPI_Win window;
static MPI_Aint bases[MAX_RANKS], unit;

static MPI_Aint at(int target, int cell) { return bases[target] + cell * unit; }

static void open_window(int kind) {
    MPI_Aint bytes = CELLS * sizeof(int), base = 0;
    unit = kind == DYNAMIC ? sizeof(int) : 1;
    if (kind == ALLOCATED) SIZED(MPI_Win_allocate, bytes, sizeof(int), MPI_INFO_NULL, WORLD, &cells, &window);
    else cells = blank(CELLS);
    if (kind == CREATED) SIZED(MPI_Win_create, cells, bytes, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, cells, bytes), MPI_Get_address(cells, &base);
    }
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
}

static void close_window(int kind) {
    MPI_Barrier(WORLD);
    if (kind == DYNAMIC) MPI_Win_detach(window, cells);
    MPI_Win_free(&window);
    CHECK(window == MPI_WIN_NULL);
    if (kind != ALLOCATED) free(cells);
}

static void clear(void) {
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window), memset(cells, 0, CELLS * sizeof(int)), MPI_Win_unlock(rank, window);
    MPI_Barrier(WORLD);
}

static void between_fences(void) {
    int *out = filled(LARGE, rank), *in = blank(LARGE), mine = rank + 1;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    SIZED(MPI_Put, out, LARGE, MPI_INT, right, at(right, N), LARGE, MPI_INT, window);
    SIZED(MPI_Accumulate, &mine, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, MPI_SUM, window);
    MPI_Put(out, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(holds(cells + N, LARGE, left) && cells[0] == (rank ? 0 : size * (size + 1) / 2));
    SIZED(MPI_Get, in, LARGE, MPI_INT, right, at(right, N), LARGE, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(holds(in, LARGE, rank) && in[LARGE] == UNTOUCHED);
    free(out), free(in);
}

static void with_strides(void) {
    MPI_Datatype every_other, every_third;
    int out[3 * N], in[3 * N] = {0};
    MPI_Type_vector(N, 1, 2, MPI_INT, &every_other), MPI_Type_vector(N, 1, 3, MPI_INT, &every_third);
    MPI_Type_commit(&every_other), MPI_Type_commit(&every_third);
    fill(out, 3 * N, 7);
    MPI_Win_fence(0, window);
    MPI_Put(out, 1, every_third, right, at(right, 1), 1, every_other, window);
    MPI_Win_fence(0, window);
    MPI_Accumulate(out, N, MPI_INT, left, at(left, 1), 1, every_other, MPI_BXOR, window);
    MPI_Win_fence(0, window);
    MPI_Get(in, 1, every_third, right, at(right, 1), 1, every_other, window);
    MPI_Type_free(&every_other), MPI_Type_free(&every_third);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; i < N; i++) CHECK(cells[2 * i] == 0 && in[3 * i] == (out[3 * i] ^ out[i]) && in[3 * i + 1] == 0);
}

static void posted_and_started(void) {
    MPI_Group all, origin, target;
    MPI_Win_get_group(window, &all), MPI_Group_incl(all, 1, &left, &origin), MPI_Group_incl(all, 1, &right, &target);
    for (int round = 0; round < 2; round++) {
        int value = 10 * round + rank, is_over = 0;
        MPI_Win_post(origin, 0, window), MPI_Win_start(target, 0, window);
        MPI_Put(&value, 1, MPI_INT, right, at(right, 2), 1, MPI_INT, window);
        MPI_Win_complete(window);
        if (round) MPI_Win_wait(window);
        else while (!is_over) MPI_Win_test(window, &is_over);
        EQUAL(cells[2], 10 * round + left);
    }
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target);
}

static void under_an_exclusive_lock(void) {
    int value;
    for (int round = 0; round < 3; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, window), MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, window), MPI_Win_unlock(0, window);
    }
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Get(&value, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, window), MPI_Win_unlock(0, window);
    EQUAL(value, 3 * size);
}

static void atomically(void) {
    int one = 1, zero = 0, mine = rank + 1, ticket, before, seen[2];
    MPI_Win_lock_all(0, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, at(0, 0), MPI_SUM, window), MPI_Win_flush_local(0, window);
    MPI_Compare_and_swap(&mine, &zero, &before, MPI_INT, 0, at(0, 1), window), MPI_Win_flush_local_all(window);
    MPI_Win_flush_all(window);
    int drawn[2] = {1 << ticket, before == 0};
    MPI_Allreduce(MPI_IN_PLACE, drawn, 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(drawn[0] == (1 << size) - 1 && drawn[1] == 1);
    SIZED(MPI_Get_accumulate, NULL, 0, MPI_INT, seen, 2, MPI_INT, 0, at(0, 0), 2, MPI_INT, MPI_NO_OP, window);
    MPI_Win_flush(0, window), MPI_Win_sync(window);
    CHECK(seen[0] == size && seen[1] == (before ? before : mine));
    MPI_Win_unlock_all(window);
}

static void by_request(void) {
    int out[N], in[N], old[N];
    MPI_Request request;
    fill(out, N, rank);
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
    SIZED(MPI_Rput, out, N, MPI_INT, right, at(right, 0), N, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Win_flush(right, window);
    SIZED(MPI_Raccumulate, out, N, MPI_INT, right, at(right, 0), N, MPI_INT, MPI_SUM, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    SIZED(MPI_Rget_accumulate, out, N, MPI_INT, old, N, MPI_INT, right, at(right, 0), N, MPI_INT, MPI_REPLACE, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Win_flush(right, window);
    SIZED(MPI_Rget, in, N, MPI_INT, right, at(right, 0), N, MPI_INT, window, &request);
    for (int is_done = 0; !is_done;) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    for (int i = 0; i < N; i++) CHECK(old[i] == 2 * out[i] && in[i] == out[i]);
    MPI_Win_unlock(right, window);
}

static void each_kind(void) {
    void (*steps[])(void) = {between_fences, with_strides, posted_and_started, under_an_exclusive_lock, atomically, by_request};
    for (int kind = CREATED; kind <= DYNAMIC; kind++) {
        int *flavor, found, flavors[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC};
        open_window(kind);
        MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
        CHECK(found && *flavor == flavors[kind]);
        for (int i = 0; i < LENGTH(steps); i++) clear(), steps[i]();
        close_window(kind);
        large = !large;
    }
}

static int deleted, handled;

static int forget(MPI_Win win, int key, void *value, void *extra) { return deleted++, MPI_SUCCESS; }
static void note(MPI_Win *win, int *code, ...) { handled = *win == window ? class_of(*code) : -1; }

static void properties(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int key, found, length, *disp_unit;
    MPI_Aint *bytes;
    MPI_Errhandler handler, current;
    MPI_Info info;
    void *value;
    large = 1, open_window(CREATED);
    MPI_Win_get_attr(window, MPI_WIN_BASE, &value, &found), MPI_Win_get_attr(window, MPI_WIN_SIZE, &bytes, &found);
    MPI_Win_get_attr(window, MPI_WIN_DISP_UNIT, &disp_unit, &found);
    CHECK(value == cells && *bytes == CELLS * sizeof(int) && *disp_unit == sizeof(int));
    MPI_Win_set_name(window, "sash"), MPI_Win_get_name(window, name, &length);
    CHECK(length == 4 && !strcmp(name, "sash"));
    MPI_Win_get_info(window, &info), MPI_Win_set_info(window, info), MPI_Info_free(&info);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, forget, &key, NULL);
    MPI_Win_set_attr(window, key, name), MPI_Win_get_attr(window, key, &value, &found);
    CHECK(found && value == name);
    MPI_Win_delete_attr(window, key), MPI_Win_set_attr(window, key, NULL), MPI_Win_free_keyval(&key);
    MPI_Win_create_errhandler(note, &handler), MPI_Win_set_errhandler(window, handler);
    MPI_Win_get_errhandler(window, &current), MPI_Win_call_errhandler(window, MPI_ERR_RMA_CONFLICT);
    CHECK(current == handler && handled == MPI_ERR_RMA_CONFLICT);
    MPI_Errhandler_free(&handler), MPI_Errhandler_free(&current);
    close_window(CREATED);
    EQUAL(deleted, 2);
}

static void wrong_epochs_and_arguments(void) {
    int value = 0;
    open_window(CREATED), MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    FAILS(MPI_Put(&value, 1, MPI_INT, right, 0, 1, MPI_INT, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock(right, window), MPI_ERR_RMA_SYNC), FAILS(MPI_Win_flush(right, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_complete(window), MPI_ERR_RMA_SYNC), FAILS(MPI_Win_wait(window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_lock(12345, right, 0, window), MPI_ERR_LOCKTYPE), FAILS(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, window), MPI_ERR_RANK);
    FAILS(MPI_Win_attach(window, &value, sizeof value), MPI_ERR_RMA_FLAVOR);
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
    FAILS(MPI_Win_lock_all(0, window), MPI_ERR_RMA_SYNC), FAILS(MPI_Win_fence(0, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Put(&value, 1, MPI_INT, right, CELLS, 1, MPI_INT, window), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Accumulate(&value, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_NO_OP, window), MPI_ERR_OP);
    EQUAL(MPI_Win_unlock(right, window), MPI_SUCCESS);
    close_window(CREATED);
}

int main(void) {
    start();
    /* Under MPICH 4.0, a long get is sometimes wrong after its fence. */
    RUN_UNLESS_NATIVE(!IS_OPEN_MPI && !IS_OTHER_MPICH, each_kind);
    RUN(properties);
    RUN_UNLESS_NATIVE(1, wrong_epochs_and_arguments);
    return MPI_Finalize();
}
