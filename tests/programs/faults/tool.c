/* The tool interface, which has nothing to offer and says so. */
#include "../check.h"

int main(void) {
    int n, provided;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle pvar = MPI_T_PVAR_HANDLE_NULL;
    MPI_T_cvar_handle cvar = MPI_T_CVAR_HANDLE_NULL;
    MPI_T_event_registration event = 0;
    MPI_Count time;
    MPI_Info info;
    EQUAL(MPI_T_cvar_get_num(&n), MPI_T_ERR_NOT_INITIALIZED);
    EQUAL(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), MPI_SUCCESS), EQUAL(MPI_T_pvar_session_create(&session), MPI_SUCCESS);
    int (*counts[])(int *) = {MPI_T_cvar_get_num, MPI_T_pvar_get_num,   MPI_T_category_get_num,
                              MPI_T_event_get_num, MPI_T_source_get_num, MPI_T_category_changed};
    for (int i = 0; i < LENGTH(counts); i++) n = 1, CHECK(counts[i](&n) == MPI_SUCCESS && n == 0);
    int by_name[] = {MPI_T_cvar_get_index("x", &n), MPI_T_pvar_get_index("x", 0, &n), MPI_T_category_get_index("x", &n),
                     MPI_T_event_get_index("x", &n)};
    int by_index[] = {
        MPI_T_cvar_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0), MPI_T_pvar_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        MPI_T_cvar_handle_alloc(0, 0, &cvar, &n), MPI_T_pvar_handle_alloc(session, 0, 0, &pvar, &n),
        MPI_T_category_get_info(0, 0, 0, 0, 0, 0, 0, 0), MPI_T_category_get_cvars(0, 1, &n), MPI_T_category_get_pvars(0, 1, &n),
        MPI_T_category_get_categories(0, 1, &n), MPI_T_category_get_events(0, 1, &n), MPI_T_category_get_num_events(0, &n),
        MPI_T_event_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), MPI_T_event_handle_alloc(0, 0, MPI_INFO_NULL, &event),
        MPI_T_source_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0), MPI_T_source_get_timestamp(0, &time)};
    int by_handle[] = {
        MPI_T_enum_get_info(0, &n, 0, 0), MPI_T_enum_get_item(0, 0, &n, 0, 0), MPI_T_cvar_handle_free(&cvar),
        MPI_T_cvar_read(cvar, &n), MPI_T_cvar_write(cvar, &n), MPI_T_pvar_handle_free(session, &pvar),
        MPI_T_pvar_start(session, pvar), MPI_T_pvar_stop(session, pvar), MPI_T_pvar_reset(session, pvar),
        MPI_T_pvar_read(session, pvar, &n), MPI_T_pvar_readreset(session, pvar, &n), MPI_T_pvar_write(session, pvar, &n),
        MPI_T_event_callback_get_info(event, 0, &info), MPI_T_event_callback_set_info(event, 0, MPI_INFO_NULL),
        MPI_T_event_copy(0, &n), MPI_T_event_get_source(0, &n), MPI_T_event_get_timestamp(0, &time), MPI_T_event_read(0, 0, &n),
        MPI_T_event_handle_free(event, 0, 0), MPI_T_event_handle_get_info(event, &info), MPI_T_event_handle_set_info(event, MPI_INFO_NULL),
        MPI_T_event_register_callback(event, 0, MPI_INFO_NULL, 0, 0), MPI_T_event_set_dropped_handler(event, 0)};
    for (int i = 0; i < LENGTH(by_name); i++) EQUAL(by_name[i], MPI_T_ERR_INVALID_NAME);
    for (int i = 0; i < LENGTH(by_index); i++) EQUAL(by_index[i], MPI_T_ERR_INVALID_INDEX);
    for (int i = 0; i < LENGTH(by_handle); i++) EQUAL(by_handle[i], MPI_T_ERR_INVALID_HANDLE);
    start();
    EQUAL(MPI_T_pvar_session_free(&session), MPI_SUCCESS), EQUAL(MPI_T_finalize(), MPI_SUCCESS);
    EQUAL(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    passed("the tool interface");
    return MPI_Finalize();
}
