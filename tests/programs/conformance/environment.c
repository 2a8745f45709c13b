/* Starting and ending, enquiries, memory, info objects and the profiling interface. */
#include "../check.h"

#include <pthread.h>

static int profiled_barriers;

int MPI_Barrier(MPI_Comm comm) {
    profiled_barriers++;
    return PMPI_Barrier(comm);
}

static void profiling(void) {
    int before = profiled_barriers;
    MPI_Comm copy;
    MPI_Barrier(WORLD);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_free(&copy);
    EQUAL(profiled_barriers, before + 1);
    EQUAL(MPI_Pcontrol(1), MPI_SUCCESS);
}

static void enquiries(void) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING], name[MPI_MAX_PROCESSOR_NAME];
    int version, subversion, length;
    MPI_Get_version(&version, &subversion);
    CHECK(version * 10 + subversion >= 31);
    MPI_Get_library_version(library, &length);
    CHECK(length > 0 && length - (IS_OPEN_MPI && is_native()) == (int)strlen(library));
    MPI_Get_processor_name(name, &length);
    CHECK(length > 0 && length == (int)strlen(name));
    double first = MPI_Wtime();
    while (MPI_Wtime() == first) {}
    CHECK(MPI_Wtime() > first && MPI_Wtick() > 0 && MPI_Wtick() < 0.01);
}

static void *sum_ranks(void *sum) {
    int is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    MPI_Allreduce(&rank, sum, 1, MPI_INT, MPI_SUM, WORLD);
    return NULL;
}

static void serialized_threads(void) {
    int is_main, sum, received;
    pthread_t thread;
    MPI_Request request;
    MPI_Is_thread_main(&is_main);
    CHECK(is_main);
    MPI_Irecv(&received, 1, MPI_INT, left, 0, WORLD, &request);
    EQUAL(pthread_create(&thread, NULL, sum_ranks, &sum), 0);
    pthread_join(thread, NULL);
    EQUAL(sum, size * (size - 1) / 2);
    MPI_Send(&rank, 1, MPI_INT, right, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EQUAL(received, left);
}

static void memory(void) {
    int *values;
    void *nothing;
    MPI_Alloc_mem(1000 * sizeof(int), MPI_INFO_NULL, &values);
    EQUAL((uintptr_t)values % 16, 0);
    fill(values, 1000, rank);
    MPI_Sendrecv_replace(values, 1000, MPI_INT, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(values, 1000, left));
    MPI_Free_mem(values);
    MPI_Alloc_mem(0, MPI_INFO_NULL, &nothing);
    MPI_Free_mem(nothing);
}

static void info_objects(void) {
    MPI_Info info, copy;
    char key[MPI_MAX_INFO_KEY + 1], value[32];
    int count, found, length;
    MPI_Info_create(&info);
    MPI_Info_set(info, "tempo", "largo");
    MPI_Info_set(info, "key", "minor");
    MPI_Info_set(info, "bars", "32");
    MPI_Info_set(info, "tempo", "allegretto");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "key");
    MPI_Info_get_nkeys(info, &count);
    EQUAL(count, 2);
    strcpy(value, "as it was");
    MPI_Info_get(info, "key", 31, value, &found);
    CHECK(!found && !strcmp(value, "as it was"));
    MPI_Info_get_valuelen(info, "Tempo", &length, &found);
    CHECK(!found);
    MPI_Info_free(&info);
    CHECK(info == MPI_INFO_NULL);

    MPI_Info_get_nkeys(copy, &count);
    for (int i = 0; i < count; i++) {
        MPI_Info_get_nthkey(copy, i, key);
        MPI_Info_get_valuelen(copy, key, &length, &found);
        MPI_Info_get(copy, key, length, value, &found);
        CHECK(found && length == (int)strlen(value));
        show("%s = %s", key, value);
    }
    MPI_Info_free(&copy);
    EQUAL(MPI_Info_get_nkeys(MPI_INFO_ENV, &count), MPI_SUCCESS);
}

static void check_phase(int initialized, int finalized) {
    int flag;
    MPI_Initialized(&flag);
    /* MPICH 3.4 forgets that at the end. */
    if (!(finalized && IS_OTHER_MPICH && is_native())) EQUAL(flag, initialized);
    MPI_Finalized(&flag);
    EQUAL(flag, finalized);
}

int main(int argc, char **argv) {
    int provided, queried, version, subversion;
    check_phase(0, 0);
    EQUAL(MPI_Get_version(&version, &subversion), MPI_SUCCESS);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Query_thread(&queried);
    CHECK(provided >= MPI_THREAD_SERIALIZED && queried == provided);
    find_place();
    check_phase(1, 0);
    RUN(profiling);
    RUN(enquiries);
    RUN(serialized_threads);
    RUN(memory);
    RUN(info_objects);
    MPI_Finalize();
    check_phase(1, 1);
    show("finalized");
    return 0;
}
