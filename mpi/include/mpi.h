/* MPI 4.0 from Dalsegno, with the binary interface of MPICH on 64-bit Linux. */
#ifndef DALSEGNO_MPI_H
#define DALSEGNO_MPI_H
/* Some libraries look for this to learn whether an mpi.h has been included. */
#define MPI_INCLUDED

#include <stdint.h>

#define DALSEGNO_MPI 1
#define MPI_VERSION 4
#define MPI_SUBVERSION 0

#ifdef __cplusplus
extern "C" {
#endif

typedef long MPI_Aint;
typedef long MPI_Count;
typedef long MPI_Offset;
typedef int MPI_Fint;

typedef int MPI_Comm;
typedef int MPI_Datatype;
typedef int MPI_Errhandler;
typedef int MPI_Group;
typedef int MPI_Info;
typedef int MPI_Message;
typedef int MPI_Op;
typedef int MPI_Request;
typedef int MPI_Session;
typedef int MPI_Win;
/* The tags are part of the interface, as C++ names are made from them. */
typedef struct ADIOI_FileD *MPI_File;
typedef struct MPIR_T_enum_s *MPI_T_enum;
typedef struct MPIR_T_cvar_handle_s *MPI_T_cvar_handle;
typedef struct MPIR_T_pvar_handle_s *MPI_T_pvar_handle;
typedef struct MPIR_T_pvar_session_s *MPI_T_pvar_session;
typedef struct MPIR_T_event_registration_s *MPI_T_event_registration;
typedef struct MPIR_T_event_instance_s *MPI_T_event_instance;
typedef enum MPI_T_source_order { MPI_T_SOURCE_ORDERED, MPI_T_SOURCE_UNORDERED } MPI_T_source_order;
typedef enum MPI_T_cb_safety {
    MPI_T_CB_REQUIRE_NONE,
    MPI_T_CB_REQUIRE_MPI_RESTRICTED,
    MPI_T_CB_REQUIRE_THREAD_SAFE,
    MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE
} MPI_T_cb_safety;

typedef struct MPI_Status {
    int count_lo;
    int count_hi_and_cancelled;
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
} MPI_Status;

typedef struct {
    MPI_Fint count_lo;
    MPI_Fint count_hi_and_cancelled;
    MPI_Fint MPI_SOURCE;
    MPI_Fint MPI_TAG;
    MPI_Fint MPI_ERROR;
} MPI_F08_status;

typedef void MPI_User_function(void *in, void *inout, int *len, MPI_Datatype *datatype);
typedef void MPI_User_function_c(void *in, void *inout, MPI_Count *len, MPI_Datatype *datatype);

typedef int MPI_Copy_function(MPI_Comm, int keyval, void *extra, void *in, void *out, int *flag);
typedef int MPI_Delete_function(MPI_Comm, int keyval, void *value, void *extra);
typedef MPI_Copy_function MPI_Comm_copy_attr_function, MPI_Type_copy_attr_function, MPI_Win_copy_attr_function;
typedef MPI_Delete_function MPI_Comm_delete_attr_function, MPI_Type_delete_attr_function,
    MPI_Win_delete_attr_function;

typedef void MPI_Comm_errhandler_function(MPI_Comm *, int *code, ...);
typedef void MPI_File_errhandler_function(MPI_File *, int *code, ...);
typedef void MPI_Win_errhandler_function(MPI_Win *, int *code, ...);
typedef void MPI_Session_errhandler_function(MPI_Session *, int *code, ...);
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn, MPI_Handler_function;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;

typedef int MPI_Grequest_query_function(void *extra, MPI_Status *);
typedef int MPI_Grequest_free_function(void *extra);
typedef int MPI_Grequest_cancel_function(void *extra, int complete);

typedef int MPI_Datarep_extent_function(MPI_Datatype, MPI_Aint *extent, void *extra);
typedef int MPI_Datarep_conversion_function(void *user, MPI_Datatype, int count, void *file, MPI_Offset,
                                            void *extra);
typedef int MPI_Datarep_conversion_function_c(void *user, MPI_Datatype, MPI_Count count, void *file, MPI_Offset,
                                              void *extra);

typedef void MPI_T_event_cb_function(MPI_T_event_instance, MPI_T_event_registration, MPI_T_cb_safety, void *extra);
typedef void MPI_T_event_free_cb_function(MPI_T_event_registration, MPI_T_cb_safety, void *extra);
typedef void MPI_T_event_dropped_cb_function(MPI_Count, MPI_T_event_registration, int source, MPI_T_cb_safety,
                                             void *extra);

#include "mpi_constants.h"
/* From MPI 4.1, whose calls are all here. */
#define MPI_BUFFER_AUTOMATIC ((void *)-2)

extern int *const MPI_UNWEIGHTED;
extern int *const MPI_WEIGHTS_EMPTY;
extern MPI_Fint *MPI_F_STATUS_IGNORE;
extern MPI_Fint *MPI_F_STATUSES_IGNORE;
extern MPI_F08_status *MPI_F08_STATUS_IGNORE;
extern MPI_F08_status *MPI_F08_STATUSES_IGNORE;
extern MPI_T_pvar_handle const MPI_T_PVAR_ALL_HANDLES;
extern MPI_Copy_function MPIR_Dup_fn;

#define DALSEGNO_SECTION(title)
#define DALSEGNO_CALL(type, name, parameters) \
    type MPI_##name parameters;               \
    type PMPI_##name parameters;
#define DALSEGNO_ABSENT(type, name, parameters) \
    type MPI_##name parameters;                 \
    type PMPI_##name parameters;
#define DALSEGNO_UNDECLARED(type, name, parameters)
#include "mpi_calls.h"
#undef DALSEGNO_SECTION
#undef DALSEGNO_CALL
#undef DALSEGNO_ABSENT
#undef DALSEGNO_UNDECLARED

#ifdef __cplusplus
}
#endif
#endif
