/* The local calls of MPI 4 and 5 that libraries look for. */
#include "../check.h"

#if MPI_VERSION >= 5 || defined(DALSEGNO_MPI)

#define ROUND_TRIP(Kind, handle) CHECK(MPI_##Kind##_fromint(MPI_##Kind##_toint(handle)) == handle)

static void handles_as_integers(void) {
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_idup_with_info(WORLD, MPI_INFO_NULL, &comm, &request);
    ROUND_TRIP(Request, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    ROUND_TRIP(Comm, comm), ROUND_TRIP(Comm, WORLD), ROUND_TRIP(Errhandler, MPI_ERRORS_ABORT);
    ROUND_TRIP(File, MPI_FILE_NULL), ROUND_TRIP(Group, MPI_GROUP_EMPTY), ROUND_TRIP(Info, MPI_INFO_ENV);
    ROUND_TRIP(Message, MPI_MESSAGE_NO_PROC), ROUND_TRIP(Op, MPI_SUM), ROUND_TRIP(Session, MPI_SESSION_NULL);
    ROUND_TRIP(Type, MPI_DOUBLE_INT), ROUND_TRIP(Win, MPI_WIN_NULL);
#ifdef DALSEGNO_MPI
    CHECK(MPI_Session_f2c(MPI_Session_c2f(MPI_SESSION_NULL)) == MPI_SESSION_NULL);
#endif
    MPI_Comm_free(&comm);
}

static void statuses(void) {
    MPI_Status status = {0};
    MPI_Count count;
    int source, tag, error;
    MPI_Status_set_source(&status, MPI_PROC_NULL), MPI_Status_set_tag(&status, 8), MPI_Status_set_error(&status, MPI_ERR_ROOT);
    MPI_Status_set_elements_c(&status, MPI_INT, (MPI_Count)3 << 32), MPI_Get_count_c(&status, MPI_INT, &count);
    MPI_Status_get_source(&status, &source), MPI_Status_get_tag(&status, &tag), MPI_Status_get_error(&status, &error);
    CHECK(source == MPI_PROC_NULL && tag == 8 && error == MPI_ERR_ROOT && count == (MPI_Count)3 << 32);
    CHECK(status.MPI_SOURCE == source && status.MPI_TAG == tag && status.MPI_ERROR == error);
}

static void infos(void) {
    MPI_Info info;
    char value[8] = "";
    int room = 4, found, major, minor;
    MPI_Info_create_env(0, NULL, &info);
    MPI_Info_set(info, "tempo", "andante");
    MPI_Info_get_string(info, "tempo", &room, value, &found);
    CHECK(found && room == 8 && !strcmp(value, "and"));
    MPI_Info_free(&info);
    MPI_Abi_get_version(&major, &minor), MPI_Abi_get_info(&info);
    show("ABI %d.%d", major, minor);
    if (major < 0) return;
    MPI_Info_get_string(info, "mpi_count_size", &room, value, &found);
    CHECK(found && atoi(value) == sizeof(MPI_Count));
    MPI_Info_free(&info);
}

static void pairs_and_error_codes(void) {
    MPI_Datatype pair;
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &pair);
    CHECK(pair == MPI_DOUBLE_INT);
    char text[MPI_MAX_ERROR_STRING];
    int added_class, code, length;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Add_error_class(&added_class), MPI_Add_error_code(added_class, &code), MPI_Add_error_string(code, "flat");
    CHECK(MPI_Remove_error_class(added_class) != MPI_SUCCESS);
    MPI_Remove_error_string(code), MPI_Error_string(code, text, &length);
    CHECK(strcmp(text, "flat"));
    EQUAL(MPI_Remove_error_code(code), MPI_SUCCESS), EQUAL(MPI_Remove_error_class(added_class), MPI_SUCCESS);
}

#endif

int main(void) {
    start();
#if MPI_VERSION >= 5 || defined(DALSEGNO_MPI)
    RUN(handles_as_integers);
    RUN(statuses);
    RUN(infos);
    RUN(pairs_and_error_codes);
#endif
    /* A drill needs messages to kill at. */
    for (int round = 0; round < 4; round++) passed("a round");
    return MPI_Finalize();
}
