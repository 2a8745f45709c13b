//! Leaving a restored rank's results where its wrapper's last run will look for them. The undo log has the
//! [paths](Directions).

use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dalsegno_recovery::RestartPoint;
use dalsegno_recovery::enrolment::{Enrolment, Failure};
use dalsegno_undo::{Directions, Given, Move};
use rustix::fs::{Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use crate::agent::Surroundings;
use crate::call::{Call, borrowed};
use crate::files::name_of;
use crate::launch::Launch;
use crate::record::to_path;
use crate::tape::Tape;

/// So much is copied at a time.
const BLOCK: usize = 1 << 20;
const FOLDER: &str = "folder";

/// This process may be the rank, and is still as its wrapper has started it.
pub fn note(launch: &Launch, surroundings: &Surroundings, enrolment: &Enrolment) {
    let Some(settings) = surroundings.undo.as_ref().filter(|_| enrolment.is_wrapped) else { return };
    let directions = Directions { settings, program: launch.program };
    let noted = match enrolment.from {
        RestartPoint::Beginning => directions.note_first(survey),
        RestartPoint::Snapshot(_) => directions.note_again(survey),
        // Its start-up is told of the other new paths.
        RestartPoint::Checkpoint(_) => {
            directions.note_again(|| survey().into_iter().filter(|(place, _)| place == FOLDER).collect())
        }
    };
    noted.unwrap_or_else(|cause| launch.agent.fail(Failure::NoUndo(cause.to_string())));
}

/// The rank is exiting. The wrapper may write on through the descriptors that it has `offered`, so their files must stay.
pub fn follow(tape: &mut Tape, surroundings: &Surroundings, offered: &[RawFd]) {
    let is_restarted = tape.settings.is_wrapped && !tape.settings.is_first_incarnation;
    let Some(settings) = surroundings.undo.as_ref().filter(|_| is_restarted) else { return };
    let moves = Directions { settings, program: tape.settings.id.program }.moves();
    for step in moves.unwrap_or_else(|cause| tape.agent.fail(Failure::NoUndo(cause.to_string()))) {
        tape.give_up(|| "it had moved its results for its wrapper".into());
        let (path, made) = match &step {
            Move::Rename { from, to } | Move::Link { from, to } => {
                let stays = matches!(step, Move::Link { .. });
                (
                    from,
                    bring(
                        tape,
                        [from, to],
                        stays,
                        offered.iter().copied().find(|&file| name_of(file) == *to),
                    ),
                )
            }
            Move::RemoveFolder(path) => (path, on_paths(tape, libc::SYS_rmdir, [path])),
            Move::MakeFolder(path) => (path, on_paths(tape, libc::SYS_mkdir, [path])),
        };
        let made = made.or_else(|cause| if cause == Errno::EXIST { Ok(()) } else { Err(cause) });
        if let Err(cause) = made {
            let why = format!("{} cannot be moved to where its wrapper expects it: {cause}", path.display());
            tape.agent.fail(Failure::NoUndo(why));
        }
    }
}

fn survey() -> Given {
    let folder = crate::files::Paths::real_folder();
    let [arguments, environment] =
        ["cmdline", "environ"].map(|name| std::fs::read(format!("/proc/self/{name}")).unwrap_or_default());
    let split = |word: &[u8]| {
        let (name, value) = word.split_at(memchr::memchr(b'=', word).map_or(0, |at| at + 1));
        (String::from_utf8_lossy(name).into_owned(), folder.join(to_path(value)))
    };
    let arguments = arguments.split(|&byte| byte == 0).map(split).enumerate();
    let arguments = arguments.map(|(at, (_, path))| (format!("argument {at}"), path));
    let variables = environment.split(|&byte| byte == 0).map(split);
    let descriptors = dalsegno_os::numbers_in(c"/proc/self/fd").into_iter();
    let descriptors = descriptors.map(|number| (format!("descriptor {number}"), name_of(number)));
    arguments.chain(variables).chain(descriptors).chain([(FOLDER.into(), folder.clone())]).collect()
}

/// The old name goes unless it `stays`.
fn bring(tape: &mut Tape, [from, to]: [&PathBuf; 2], stays: bool, open: Option<RawFd>) -> Result<(), Errno> {
    match (open, stays) {
        (Some(file), true) => copy(tape, from, file),
        (Some(file), false) => copy(tape, from, file).and_then(|()| on_paths(tape, libc::SYS_unlink, [from])),
        (None, false) => on_paths(tape, libc::SYS_rename, [from, to]),
        // Another rank's wrapper may be reading it, so the name is never missing.
        (None, true) => {
            let draft = to.with_file_name(format!(
                ".dalsegno-link-{:x}",
                dalsegno_os::random().unwrap_or_default() as u64
            ));
            on_paths(tape, libc::SYS_link, [from, &draft])?;
            on_paths(tape, libc::SYS_rename, [&draft, to])?;
            // rename(2) leaves it if the name had the same file by then.
            on_paths(tape, libc::SYS_unlink, [&draft]).or(Ok(()))
        }
    }
}

fn copy(tape: &mut Tape, from: &Path, to: RawFd) -> Result<(), Errno> {
    let (source, mut block) = (rustix::fs::open(from, OFlags::CLOEXEC, Mode::empty())?, vec![0; BLOCK]);
    make(tape, Call::new(libc::SYS_ftruncate, [to as u64, 0]))?;
    rustix::fs::seek(borrowed(to), SeekFrom::Start(0))?;
    let mut done = 0;
    while let count @ 1.. = rustix::io::pread(&source, &mut block[..], done)? {
        done += make(tape, Call::new(libc::SYS_write, [to as u64, block.as_ptr() as u64, count as u64]))?;
    }
    Ok(())
}

fn on_paths<const N: usize>(
    tape: &mut Tape,
    number: libc::c_long,
    paths: [&PathBuf; N],
) -> Result<(), Errno> {
    let paths = paths.map(|path| [path.as_os_str().as_bytes(), b"\0"].concat());
    // Only `mkdir` looks at a second argument that is no path.
    let address = |at: usize| paths.get(at).map_or(0o777, |path| path.as_ptr() as u64);
    make(tape, Call::new(number, [address(0), address(1)])).map(drop)
}

fn make(tape: &mut Tape, call: Call) -> Result<u64, Errno> {
    let result = tape.undo.make(&call);
    u64::try_from(result).map_err(|_| Errno::from_raw_os_error(-result as i32))
}
