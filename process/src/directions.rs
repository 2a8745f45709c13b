//! Leading a wrapper that has run again to the files that its first run gave the program. See [`Directions`].

use std::os::fd::{AsRawFd, RawFd};

use dalsegno_recovery::RestartPoint;
use dalsegno_recovery::enrolment::{Enrolment, Failure};
use dalsegno_undo::{Directions, FirstNames, Given};
use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;

use crate::agent::Surroundings;
use crate::call::{Call, Rewritten, borrowed};
use crate::files::{Paths, absolute, name_of};
use crate::launch::Launch;
use crate::record::to_path;
use crate::table::{Kind, Object, Row};

const FOLDER: &str = "folder";

/// This process may be the rank, and is still as its wrapper has started it.
pub fn note(launch: &Launch, surroundings: &Surroundings, enrolment: &Enrolment) {
    let Some(settings) = surroundings.undo.as_ref().filter(|_| enrolment.is_wrapped) else { return };
    let directions = Directions { settings, program: launch.program, since: enrolment.prepared_since };
    let noted = match enrolment.from {
        RestartPoint::Beginning => directions.note_first(&survey()),
        RestartPoint::Snapshot(_) => directions.note_again(&survey(), |_| true),
        // Its start-up is told of the other new paths.
        RestartPoint::Checkpoint(_) => directions.note_again(&survey(), |how| how == FOLDER),
    };
    noted.unwrap_or_else(|cause| launch.agent.fail(Failure::NoUndo(cause.to_string())));
}

/// The call on the first names, if it has any of the new ones.
pub fn redirect(names: &FirstNames, call: &Call, row: &Row) -> Option<Rewritten> {
    let objects = match row.kind {
        Kind::Open(object, _) | Kind::Examine(object, _) | Kind::Enter(object) => vec![object],
        Kind::Change(&[to @ Object::Path(_)], _) if row.name == "link" => vec![Object::Path(0), to],
        Kind::Change(&[to], _) if row.name == "link" => vec![Object::At(0), to],
        Kind::Change(objects, _) => objects.into(),
        Kind::Write(_) => return reopen(names, call.int(0)).and(None),
        _ => return None,
    };
    let mut real = Rewritten::from(*call);
    for (at, path) in
        objects.into_iter().filter_map(|it| it.path_at(call).zip(names.of(&absolute(call, it)?)))
    {
        real.set_path(at, &path);
    }
    (real.call.args != call.args).then_some(real)
}

/// For a file that was opened before the program was started.
fn reopen(names: &FirstNames, descriptor: RawFd) -> Option<()> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
    let first = rustix::fs::open(names.of(&name_of(descriptor))?, flags, Mode::empty()).ok()?;
    let closes = rustix::io::fcntl_getfd(borrowed(descriptor)).ok()?.contains(FdFlags::CLOEXEC);
    let arguments = [first.as_raw_fd(), descriptor, if closes { libc::O_CLOEXEC } else { 0 }];
    Call::new(libc::SYS_dup3, arguments.map(|word| word as u64)).make();
    Some(())
}

fn survey() -> Given {
    let folder = Paths::real_folder();
    let [arguments, environment] =
        ["cmdline", "environ"].map(|name| std::fs::read(format!("/proc/self/{name}")).unwrap_or_default());
    let split = |word: &[u8]| {
        let (name, value) = word.split_at(memchr::memchr(b'=', word).map_or(0, |at| at + 1));
        (String::from_utf8_lossy(name).into_owned(), folder.join(to_path(value)).components().collect())
    };
    let arguments = arguments.split(|&byte| byte == 0).map(split).enumerate();
    let arguments = arguments.map(|(at, (_, path))| (format!("argument {at}"), path));
    let variables = environment.split(|&byte| byte == 0).map(split);
    let descriptors = dalsegno_os::numbers_in(c"/proc/self/fd").into_iter();
    let descriptors = descriptors.map(|number| (format!("descriptor {number}"), name_of(number)));
    let all = arguments.chain(variables).chain(descriptors).chain([(FOLDER.into(), folder.clone())]);
    all.filter(|(_, path)| path.is_absolute()).collect()
}
