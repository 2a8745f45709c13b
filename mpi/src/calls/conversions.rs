//! Between C's handles and statuses and Fortran's. The entry points convert a handle on its way in and out.

use super::prelude::*;

pub use {
    copy_status as status_c2f08, copy_status as status_f082c, status_c2f as status_f082f,
    status_f2c as status_f2f08,
};

macro_rules! unchanged {
    ($($type:ty: $($function:ident)+;)+) => {
        $($(pub fn $function(handle: $type) -> $type {
            handle
        })+)+
    };
}

unchanged! {
    CommHandle: comm_c2f comm_f2c comm_toint comm_fromint;
    ErrhandlerHandle: errhandler_c2f errhandler_f2c errhandler_toint errhandler_fromint;
    FileHandle: file_c2f file_f2c file_toint file_fromint;
    GroupHandle: group_c2f group_f2c group_toint group_fromint;
    InfoHandle: info_c2f info_f2c info_toint info_fromint;
    MessageHandle: message_c2f message_f2c message_toint message_fromint;
    OpHandle: op_c2f op_f2c op_toint op_fromint;
    RequestHandle: request_c2f request_f2c request_toint request_fromint;
    SessionHandle: session_c2f session_f2c session_toint session_fromint;
    TypeHandle: type_c2f type_f2c type_toint type_fromint;
    WinHandle: win_c2f win_f2c win_toint win_fromint;
}

pub fn status_c2f(c_status: Statuses, f_status: Out<i32>) -> Result<()> {
    c_status.copy_to(Statuses::in_integers(f_status.as_in()))
}

pub fn status_f2c(f_status: In<i32>, c_status: Statuses) -> Result<()> {
    Statuses::in_integers(f_status).copy_to(c_status)
}

pub fn copy_status(from: Statuses, to: Statuses) -> Result<()> {
    from.copy_to(to)
}
