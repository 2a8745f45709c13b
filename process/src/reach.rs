//! What a call needs of the files that it names, for a rank that has left some on another node.

use std::path::Path;

use dalsegno_undo::Reach;

use crate::call::Call;
use crate::files::{is_openmp_registry, open_flags};
use crate::table::{Doubt, Kind, Object, Row};

/// What a call does with each path that it names.
pub fn of(call: &Call, row: &Row) -> Vec<(Object, Reach)> {
    let all = match row.kind {
        Kind::List => return vec![(Object::Descriptor(0), Reach::Lists)],
        Kind::Open(object, fixed) => {
            let flags = open_flags(call, object, fixed).0;
            vec![(
                object,
                if flags & libc::O_CREAT != 0 && flags & libc::O_TRUNC != 0 {
                    Reach::Replaces
                } else {
                    Reach::Uses
                },
            )]
        }
        Kind::Change(&[from, to], _) => vec![(from, Reach::Uses), (to, Reach::Replaces)],
        Kind::Change(&[object], Doubt::Removes) => vec![(object, Reach::Removes)],
        Kind::Change(&[object], _) if row.name == "mkdir" => vec![(object, Reach::Replaces)],
        Kind::Change(&[object], _) | Kind::Examine(object, _) | Kind::Enter(object) => {
            vec![(object, Reach::Uses)]
        }
        _ => Vec::new(),
    };
    all.into_iter().filter(|(object, _)| object.path_at(call).is_some()).collect()
}

/// Whether this process is `rm`, which looks at each file before it removes that.
pub fn only_removes() -> bool {
    rustix::thread::name().is_ok_and(|name| name.as_bytes() == b"rm")
}

/// Whether the program makes this file again if it needs to.
pub fn is_disposable(path: &Path) -> bool {
    is_openmp_registry(path) || path.iter().any(|part| part == "__pycache__")
}
