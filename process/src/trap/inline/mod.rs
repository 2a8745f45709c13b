//! Catching the *inline* system calls of a program and its libraries, which bypass glibc.
//!
//! Only those that concern files go to the journal. A runtime keeps its threads, signals and memory to itself. So does a
//! test its marker, by which it kills itself only once.

mod entry;
mod sites;
mod stubs;
mod window;

use std::cell::LazyCell;
use std::path::Path;

use dalsegno_bindings::LIBRARY;

use crate::error::StartError;
use crate::glibc;
use crate::loader::Object;
use crate::table::{self, Kind};

/// The journal's and the library's calls are not the program's. The rest change no file, and every
/// process would pay for setting the decoder up on their account.
const SPARED: [&str; 5] =
    ["libdalsegno_journal.so", LIBRARY, glibc::LOADER, "linux-vdso.so.1", "libgcc_s.so.1"];
/// A sanitizer's runtime makes its calls while it holds locks that the journal's `memcpy` would need.
const SANITIZER: &str = "__sanitizer_print_stack_trace";
/// Rust's standard library has this text.
const RUST: &str = "RUST_BACKTRACE";

/// No code of the object may have run.
pub fn install(object: &Object) -> Result<(), StartError> {
    if glibc::is_own(object) || SPARED.iter().any(|name| object.path.ends_with(name)) {
        return Ok(());
    }
    let uncaught = || {
        let program = || std::fs::read_link("/proc/self/exe").unwrap_or_default();
        StartError::Inline(if object.path == Path::new("") { program() } else { object.path.clone() })
    };
    // In other languages than Rust, no package brings such calls into an executable unasked, apart from liburing.
    let is_deliberate =
        LazyCell::new(|| object.path == Path::new("") && !object.has_text(RUST) && !uses_a_queue(object));
    let catches = |number: Option<u64>| number.is_none_or(is_wanted) && !*is_deliberate;
    for code in &object.code {
        let sites = sites::find(object, code.clone(), &catches);
        if sites.as_ref().is_none_or(|sites| !sites.is_empty()) && object.function(SANITIZER).is_none() {
            entry::prepare();
            // SAFETY: the sites were found in this code, which the caller has yet to run.
            sites.and_then(|sites| unsafe { stubs::redirect(code.clone(), &sites) }).ok_or_else(uncaught)?;
        }
    }
    Ok(())
}

fn uses_a_queue(object: &Object) -> bool {
    let is_queues = |number: Option<u64>| {
        number.and_then(table::find).is_some_and(|row| matches!(row.kind, Kind::Queue(_)))
    };
    object
        .code
        .iter()
        .any(|code| sites::find(object, code.clone(), &is_queues).is_none_or(|sites| !sites.is_empty()))
}

fn is_wanted(number: u64) -> bool {
    use Kind::*;
    table::find(number).is_some_and(|row| match row.kind {
        // Libraries use `mkdirat`, and markers this.
        _ if number == libc::SYS_mkdir as u64 => false,
        Examine(..) | Change(..) | Open(..) | List | Read(_) | Write(_) | Copy { .. } | Seek => true,
        Close | CloseRange | Duplicate | Fcntl | Flock | Ioctl | Map | Remap | Pipe(_) => true,
        Enter(_) | WorkingFolder | Exec(_) | Exit | Queue(_) | Absent => true,
        _ => number == libc::SYS_getrandom as u64,
    })
}
