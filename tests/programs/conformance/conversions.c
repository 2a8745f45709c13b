/* Handles and statuses on their way to Fortran and back. */
#include "../check.h"

/* The standard's ABI has no conversions for Fortran, only those of latest.c. */
#ifdef MPI_ABI_VERSION
static void handles(void) {}
static void statuses(void) {}
#else

/* In MPICH these are macros. Dalsegno has them as functions too, which the brackets reach. */
#define ROUND_TRIP(Kind, Type, handle)                                                                       \
    do {                                                                                                     \
        extern MPI_Fint(MPI_##Kind##_c2f)(Type) __attribute__((weak));                                       \
        extern Type(MPI_##Kind##_f2c)(MPI_Fint) __attribute__((weak));                                       \
        MPI_Fint converted = MPI_##Kind##_c2f(handle);                                                       \
        CHECK(MPI_##Kind##_f2c(converted) == handle);                                                        \
        CHECK(is_native() || ((MPI_##Kind##_c2f)(handle) == converted && (MPI_##Kind##_f2c)(converted) == handle)); \
        show(#handle " is %x", converted);                                                                   \
    } while (0)

/* And it keeps these in its Fortran library. */
#pragma weak MPI_Status_c2f08
#pragma weak MPI_Status_f082c
#pragma weak MPI_Status_f082f
#pragma weak MPI_Status_f2f08

static void handles(void) {
    ROUND_TRIP(Comm, MPI_Comm, MPI_COMM_SELF);
    ROUND_TRIP(Errhandler, MPI_Errhandler, MPI_ERRORS_RETURN);
    ROUND_TRIP(File, MPI_File, MPI_FILE_NULL);
    ROUND_TRIP(Group, MPI_Group, MPI_GROUP_EMPTY);
    ROUND_TRIP(Info, MPI_Info, MPI_INFO_ENV);
    ROUND_TRIP(Message, MPI_Message, MPI_MESSAGE_NO_PROC);
    ROUND_TRIP(Op, MPI_Op, MPI_MAXLOC);
    ROUND_TRIP(Request, MPI_Request, MPI_REQUEST_NULL);
    ROUND_TRIP(Type, MPI_Datatype, MPI_DOUBLE);
    ROUND_TRIP(Win, MPI_Win, MPI_WIN_NULL);
}

static void check_status(const MPI_Status *status) {
    CHECK(status->MPI_SOURCE == left && status->MPI_TAG == 9 && count_of(status, MPI_INT) == 3);
}

static void statuses(void) {
    MPI_Status status, back[2] = {0};
    MPI_Fint integers[2][sizeof(MPI_Status) / sizeof(MPI_Fint)] = {0};
    int values[3] = {1, 2, 3};
    MPI_Sendrecv_replace(values, 3, MPI_INT, right, 9, left, 9, WORLD, &status);
    MPI_Status_c2f(&status, integers[0]);
    MPI_Status_f2c(integers[0], &back[0]);
    check_status(&back[0]);
#if MPI_VERSION >= 4 || defined(DALSEGNO_MPI)
    if (is_native()) return;
    MPI_F08_status modern[2] = {0};
    MPI_Status_c2f08(&status, &modern[0]);
    MPI_Status_f082f(&modern[0], integers[1]);
    MPI_Status_f2f08(integers[1], &modern[1]);
    MPI_Status_f082c(&modern[1], &back[1]);
    CHECK(modern[0].MPI_SOURCE == left && !memcmp(integers[0], integers[1], sizeof integers[0]));
    check_status(&back[1]);
#endif
}
#endif

int main(void) {
    start();
    RUN(handles);
    RUN(statuses);
    return MPI_Finalize();
}
