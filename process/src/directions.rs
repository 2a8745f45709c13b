//! Leading a wrapper that has run again to the files that its first run gave the program. See [`Directions`].

use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};

use dalsegno_recovery::RestartPoint;
use dalsegno_recovery::enrolment::{Enrolment, Failure};
use dalsegno_undo::{Directions, FirstNames, Given};
use rustix::fs::{Mode, OFlags, SeekFrom};
use rustix::io::FdFlags;

use crate::agent::Surroundings;
use crate::call::{Call, Rewritten, borrowed};
use crate::files::{Paths, absolute, name_of};
use crate::launch::Launch;
use crate::record::to_path;
use crate::table::{Doubt, Kind, Object, Row};
use crate::undo::Undo;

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

/// The call on the first names, if it has any of the new ones. A descriptor of a new one is opened again at once.
pub fn redirect(names: &FirstNames, call: &Call, row: &Row) -> Option<Rewritten> {
    let objects = match row.kind {
        Kind::Open(object, _) | Kind::Examine(object, _) | Kind::Enter(object) => vec![object],
        Kind::Change(&[to @ Object::Path(_)], _) if row.name == "link" => vec![Object::Path(0), to],
        Kind::Change(&[to], _) if row.name == "link" => vec![Object::At(0), to],
        Kind::Change(objects, _) => objects.into(),
        Kind::Read(_) | Kind::Write(_) | Kind::Seek | Kind::List => vec![Object::Descriptor(0)],
        Kind::Copy { from, to, .. } => vec![Object::Descriptor(from.0), Object::Descriptor(to.0)],
        Kind::Map => vec![Object::Descriptor(4)],
        _ => return None,
    };
    let mut real = Rewritten::from(*call);
    for &object in &objects {
        match (object.path_at(call), object) {
            (Some(at), _) => absolute(call, object)
                .and_then(|path| names.of(&path))
                .iter()
                .for_each(|path| real.set_path(at, path)),
            (None, Object::Descriptor(at) | Object::At(at) | Object::Path(at)) => {
                _ = reopen(names, call.int(at))
            }
        }
    }
    if let Some(target) =
        objects.first().filter(|_| row.name == "symlink").and_then(|&link| first_target(names, call, link))
    {
        real.set_path(0, &target);
    }
    (real.call.args != call.args).then_some(real)
}

/// A folder that the wrapper removes must lose the new names in it, which the wrapper is not shown.
pub fn clear_for_removal(names: &FirstNames, undo: &mut Undo, call: &Call, row: &Row) {
    fn remove(undo: &mut Undo, path: &Path) {
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let inside =
            is_folder.then(|| std::fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
        inside.for_each(|entry| remove(undo, &entry.path()));
        let path = [path.as_os_str().as_encoded_bytes(), b"\0"].concat();
        undo.make(&Call::new(
            if is_folder { libc::SYS_rmdir } else { libc::SYS_unlink },
            [path.as_ptr() as u64],
        ));
    }
    if let Kind::Change(&[object], Doubt::Removes) = row.kind
        && (row.name == "rmdir" || matches!(object, Object::At(_)) && call.int(2) & libc::AT_REMOVEDIR != 0)
        && let Some(folder) = absolute(call, object).filter(|folder| names.of(folder).is_none())
    {
        names.within(&folder).for_each(|new| remove(undo, new));
    }
}

/// For a symbolic link from outside to a new name.
fn first_target(names: &FirstNames, call: &Call, link: Object) -> Option<PathBuf> {
    let (link, target) = (absolute(call, link).filter(|link| names.of(link).is_none())?, call.path(0)?);
    let (folder, first) = (link.parent()?.canonicalize().ok()?, names.of(&link.parent()?.join(target))?);
    Some(first.strip_prefix(&folder).ok().filter(|_| target.is_relative()).unwrap_or(&first).into())
}

/// For a file that was opened before the program was started. One that can be written stands after what the program wrote.
fn reopen(names: &FirstNames, descriptor: RawFd) -> Option<()> {
    let (path, new) = (Some(name_of(descriptor)).filter(|path| path.is_absolute())?, borrowed(descriptor));
    let (path, flags) = (names.of(&path)?, rustix::fs::fcntl_getfl(new).ok()?);
    let first = rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let is_written = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
    let _ = rustix::fs::seek(
        &first,
        if is_written { SeekFrom::End(0) } else { SeekFrom::Start(rustix::fs::tell(new).ok()?) },
    );
    let closes = rustix::io::fcntl_getfd(new).ok()?.contains(FdFlags::CLOEXEC);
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
    // Among more or fewer of them, the same place may be another's.
    let count = arguments.split(|&byte| byte == 0).count();
    let arguments = arguments.split(|&byte| byte == 0).map(split).enumerate();
    let arguments = arguments.map(|(at, (_, path))| (format!("argument {at} of {count}"), path));
    let variables = environment.split(|&byte| byte == 0).map(split);
    let descriptors = dalsegno_os::numbers_in(c"/proc/self/fd").into_iter();
    let descriptors = descriptors.map(|number| (format!("descriptor {number}"), name_of(number)));
    let all = arguments.chain(variables).chain(descriptors).chain([(FOLDER.into(), folder.clone())]);
    all.filter(|(_, path)| path.is_absolute()).collect()
}
