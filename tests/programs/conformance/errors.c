/* Error handlers, and the classes of wrong arguments. */
#include "../check.h"

static int data[4];

static void wrong_messages(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype uncommitted;
    MPI_Status status;
    FAILS(MPI_Send(data, 1, MPI_INT, size, 0, WORLD), MPI_ERR_RANK);
    FAILS(MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK);
    FAILS(MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
    FAILS(MPI_Send(data, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);
    FAILS(MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE);
    FAILS(MPI_Send(data, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM);
    FAILS(MPI_Send(data, 1, MPI_INT, 0, 0, (MPI_Comm)MPI_INT), MPI_ERR_COMM);
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Bsend(data, 4, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Recv(data, 1, MPI_INT, -9, 0, WORLD, &status), MPI_ERR_RANK);
    FAILS(MPI_Irecv(data, 1, MPI_INT, 0, -9, WORLD, &request), MPI_ERR_TAG);
    FAILS(MPI_Isend(data, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG);
    FAILS(MPI_Probe(size, 0, WORLD, &status), MPI_ERR_RANK);
    FAILS(MPI_Sendrecv(data, 1, MPI_INT, 0, 0, data + 1, 1, MPI_INT, size, 0, WORLD, &status), MPI_ERR_RANK);
    request = MPI_REQUEST_NULL;
    FAILS(MPI_Start(&request), MPI_ERR_REQUEST);
    FAILS(MPI_Request_free(&request), MPI_ERR_REQUEST);
    request = (MPI_Request)WORLD;
    FAILS(MPI_Wait(&request, &status), MPI_ERR_REQUEST);
    MPI_Type_vector(2, 1, 2, MPI_INT, &uncommitted);
    FAILS(MPI_Send(data, 1, uncommitted, 0, 0, WORLD), MPI_ERR_TYPE);
    MPI_Type_free(&uncommitted);

    int found;
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
    CHECK(!found);
}

static void wrong_collectives(void) {
    double reals[2] = {0};
    FAILS(MPI_Bcast(data, 1, MPI_INT, size, WORLD), MPI_ERR_ROOT);
    FAILS(MPI_Gather(data, 0, MPI_INT, data + 1, 0, MPI_INT, -5, WORLD), MPI_ERR_ROOT);
    FAILS(MPI_Bcast(data, -1, MPI_INT, 0, WORLD), MPI_ERR_COUNT);
    FAILS(MPI_Allreduce(data, data + 1, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP);
    FAILS(MPI_Allreduce(reals, reals + 1, 1, MPI_DOUBLE, MPI_BAND, WORLD), MPI_ERR_OP);
    FAILS(MPI_Allreduce(data, data + 1, 1, MPI_INT, MPI_MAXLOC, WORLD), MPI_ERR_OP);
    FAILS(MPI_Allreduce(data, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
    MPI_Allreduce(&rank, data, 1, MPI_INT, MPI_MAX, WORLD);
    EQUAL(data[0], size - 1);
}

static void wrong_objects(void) {
    MPI_Comm comm = WORLD;
    MPI_Datatype type = MPI_INT;
    MPI_Op op = MPI_SUM;
    MPI_Group group, made;
    MPI_Info info;
    char long_key[MPI_MAX_INFO_KEY + 2] = "";
    void *value;
    FAILS(MPI_Comm_free(&comm), MPI_ERR_COMM);
    FAILS(MPI_Type_free(&type), MPI_ERR_TYPE);
    FAILS(MPI_Op_free(&op), MPI_ERR_OP);
    FAILS(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG);
    FAILS(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT);
    FAILS(MPI_Type_vector(1, 1, 1, MPI_DATATYPE_NULL, &type), MPI_ERR_TYPE);
    FAILS(MPI_Type_create_subarray(1, (int[]){4}, (int[]){2}, (int[]){0}, -3, MPI_INT, &type), MPI_ERR_ARG);
    FAILS(MPI_Group_size(MPI_GROUP_NULL, data), MPI_ERR_GROUP);
    MPI_Comm_group(WORLD, &group);
    FAILS(MPI_Group_incl(group, 1, &size, &made), MPI_ERR_RANK);
    MPI_Group_free(&group);
    FAILS(MPI_Cart_coords(WORLD, 0, 1, data), MPI_ERR_TOPOLOGY);
    FAILS(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS);
    FAILS(MPI_Comm_get_attr(WORLD, MPI_KEYVAL_INVALID, &value, data), MPI_ERR_KEYVAL);
    FAILS(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, data), MPI_ERR_KEYVAL);
    MPI_Info_create(&info);
    FAILS(MPI_Info_delete(info, "absent"), MPI_ERR_INFO_NOKEY);
    memset(long_key, 'k', MPI_MAX_INFO_KEY + 1);
    FAILS(MPI_Info_set(info, long_key, "v"), MPI_ERR_INFO_KEY);
    MPI_Info_free(&info);
}

/* The message is used up, and nothing is written past the buffer. */
static void truncation(void) {
    for (int count = 2; count <= LARGE; count += LARGE - 2) {
        int *out = filled(count, rank), *in = blank(count), next;
        MPI_Request sends[3], receives[2];
        MPI_Status statuses[2];
        for (int i = 0; i < 3; i++) MPI_Isend(out, i < 2 ? count : 1, MPI_INT, right, 6, WORLD, &sends[i]);
        FAILS(MPI_Recv(in, count / 2, MPI_INT, left, 6, WORLD, statuses), MPI_ERR_TRUNCATE);
        CHECK(statuses[0].MPI_SOURCE == left && statuses[0].MPI_TAG == 6);
        MPI_Irecv(&next, 0, MPI_INT, MPI_PROC_NULL, 6, WORLD, &receives[0]);
        MPI_Irecv(in, count / 2, MPI_INT, left, 6, WORLD, &receives[1]);
        FAILS(MPI_Waitall(2, receives, statuses), MPI_ERR_IN_STATUS);
        EQUAL(statuses[0].MPI_ERROR, MPI_SUCCESS);
        EQUAL(class_of(statuses[1].MPI_ERROR), MPI_ERR_TRUNCATE);
        EQUAL(MPI_Recv(&next, 1, MPI_INT, left, 6, WORLD, statuses), MPI_SUCCESS);
        CHECK(next == pattern(left, 0) && in[count / 2] == UNTOUCHED);
        EQUAL(MPI_Waitall(3, sends, MPI_STATUSES_IGNORE), MPI_SUCCESS);
        free(in), free(out);
    }
}

static MPI_Comm handled_comm;
static int handled_class;

static void note_error(MPI_Comm *comm, int *code, ...) { handled_comm = *comm, handled_class = class_of(*code); }

static void own_handlers(void) {
    MPI_Errhandler handler;
    MPI_Comm comm, child;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);
    MPI_Comm_split(comm, 0, 0, &child);
    FAILS(MPI_Send(data, 1, MPI_INT, size, 0, child), MPI_ERR_RANK);
    CHECK(handled_comm == child && handled_class == MPI_ERR_RANK);
    EQUAL(MPI_Comm_call_errhandler(comm, MPI_ERR_OTHER), MPI_SUCCESS);
    CHECK(handled_comm == comm && handled_class == MPI_ERR_OTHER);
    MPI_Comm_get_errhandler(child, &handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&child);

#ifdef HAS_REMOVED_CALLS
    MPI_Errhandler_create(note_error, &handler);
    MPI_Errhandler_set(comm, handler);
    MPI_Errhandler same;
    MPI_Errhandler_get(comm, &same);
    CHECK(same == handler);
    MPI_Errhandler_free(&same), MPI_Errhandler_free(&handler);
#endif
    FAILS(MPI_Bcast(data, 1, MPI_INT, size, comm), MPI_ERR_ROOT);
    EQUAL(handled_class, MPI_ERR_ROOT);
    MPI_Comm_free(&comm);
}

static void classes_and_strings(void) {
    char text[MPI_MAX_ERROR_STRING];
    int added_class, added_code, length;
    for (int code = MPI_SUCCESS; code <= MPI_ERR_REQUEST; code++) {
        MPI_Error_string(code, text, &length);
        CHECK(class_of(code) == code && length > 0 && length == (int)strlen(text));
    }
    MPI_Add_error_class(&added_class);
    MPI_Add_error_code(added_class, &added_code);
    MPI_Add_error_string(added_code, "out of tune");
    MPI_Error_string(added_code, text, &length);
    CHECK(class_of(added_code) == added_class && class_of(added_class) == added_class);
    CHECK(!strcmp(text, "out of tune"));
}

int main(void) {
    MPI_Errhandler handler;
    start();
    MPI_Comm_get_errhandler(WORLD, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI || IS_OTHER_MPICH, wrong_messages);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI || IS_OTHER_MPICH, wrong_collectives);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI || IS_OTHER_MPICH, wrong_objects);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI, truncation);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI || IS_OTHER_MPICH, own_handlers);
    RUN_UNLESS_NATIVE(IS_OPEN_MPI, classes_and_strings);
    return MPI_Finalize();
}
