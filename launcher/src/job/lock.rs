//! Who runs a job. Two coordinators must never use one folder.
//!
//! `flock` says so where it works. Some cluster file systems have none, or one that ends at the node, so the
//! lock file also names its holder, who keeps rewriting it.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use dalsegno_agent::JobDir;
use dalsegno_os::family;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::process::{Pid, getpid};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A holder on another machine is taken for dead when it has missed so many beats.
const MISSED_BEATS: u32 = 5;
/// A file that seems older than this is not being rewritten, whatever the machines' clocks say.
const CLOCK_SKEW: Duration = Duration::from_secs(24 * 3600);

/// Dropping it frees the folder.
pub(super) struct Lock {
    _file: File,
    heart: Option<(Sender<()>, JoinHandle<()>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Holder {
    /// Process ids mean something only within this.
    machine: String,
    pid: i32,
    started: Option<u64>,
    /// Of the lock file. A copy of the folder has no holder.
    inode: u64,
    beat: u64,
}

impl Lock {
    pub fn take(dir: &JobDir) -> Result<Self> {
        let path = dir.lock();
        let failed = |cause| Failure::own(format!("cannot create {}: {cause}", path.display()));
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            .map_err(failed)?;
        let attempt = || flock(&file, FlockOperation::NonBlockingLockExclusive);
        // `status` holds the lock for a moment, to see if the job runs.
        let locked = attempt().or_else(|_| (std::thread::sleep(Duration::from_millis(100)), attempt()).1);
        if locked == Err(Errno::WOULDBLOCK) || has_live_holder(&path) {
            return Err(Failure::usage(format!("the job in {} is still running", dir.path.display())));
        }
        let holder = Holder::this_process(&path);
        holder.write(&path).map_err(failed)?;
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let thread = std::thread::spawn(move || holder.beat(path, || stopped.recv_timeout(HEARTBEAT)));
        Ok(Self { _file: file, heart: Some((stop, thread)) })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heart.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// May take a few seconds, for a job that was last run from another machine and did not end there.
pub fn is_running(dir: &JobDir) -> bool {
    let is_locked = |file| flock(file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK);
    File::open(dir.lock()).is_ok_and(is_locked) || has_live_holder(&dir.lock())
}

fn has_live_holder(path: &Path) -> bool {
    let Some(holder) = Holder::read(path).filter(|holder| holder.inode == inode(path)) else { return false };
    if holder.machine == family::process_space() {
        return holder.started.is_some()
            && Pid::from_raw(holder.pid).and_then(family::start_time) == holder.started;
    }
    let age =
        std::fs::metadata(path).and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
    age.is_none_or(|age| age < CLOCK_SKEW)
        && (0..MISSED_BEATS).any(|_| {
            std::thread::sleep(HEARTBEAT);
            Holder::read(path).is_some_and(|now| now != holder)
        })
}

fn inode(path: &Path) -> u64 {
    rustix::fs::stat(path).map_or(0, |status| status.st_ino)
}

impl Holder {
    fn this_process(path: &Path) -> Self {
        let pid = getpid();
        Self {
            machine: family::process_space(),
            pid: pid.as_raw_pid(),
            started: family::start_time(pid),
            inode: inode(path),
            beat: 0,
        }
    }

    fn read(path: &Path) -> Option<Self> {
        serde_json::Deserializer::from_slice(&std::fs::read(path).ok()?).into_iter().next()?.ok()
    }

    /// In place, so that the file is never empty. Closing it is what makes a network file system pass it on.
    fn write(&self, path: &Path) -> io::Result<()> {
        OpenOptions::new().write(true).open(path)?.write_all(&serde_json::to_vec(self)?)
    }

    fn beat(mut self, path: PathBuf, wait: impl Fn() -> std::result::Result<(), RecvTimeoutError>) {
        while wait() == Err(RecvTimeoutError::Timeout) {
            let is_other = |now: Self| (&now.machine, now.pid) != (&self.machine, self.pid);
            if Self::read(&path).is_some_and(is_other) {
                // This process stood still, and the job has been resumed elsewhere. Its agents end with it.
                crate::console::say(format_args!(
                    "another process has taken over the job of {}",
                    path.display()
                ));
                family::exit_at_once(crate::failure::OWN_FAILURE.into());
            }
            self.beat += 1;
            // The folder may have been removed, as the job ends.
            let _ = self.write(&path);
        }
        let _ = OpenOptions::new().write(true).truncate(true).open(&path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_on_another_machine_lives_as_long_as_it_beats() {
        let folder = tempfile::tempdir().unwrap();
        let (dir, (stop, stopped)) =
            (JobDir { path: folder.path().into(), id: 1 }, crossbeam_channel::bounded(0));
        File::create(dir.lock()).unwrap();
        let holder = Holder { machine: "elsewhere".into(), ..Holder::this_process(&dir.lock()) };
        holder.write(&dir.lock()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| holder.clone().beat(dir.lock(), || stopped.recv_timeout(HEARTBEAT / 10)));
            assert!(is_running(&dir) && Lock::take(&dir).is_err());
            drop(stop);
        });
        // As it would stand after a kill.
        holder.write(&dir.lock()).unwrap();
        assert!(Lock::take(&dir).is_ok());
    }

    #[test]
    fn a_copy_of_a_running_jobs_folder_is_free() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [live, copy] = folders.each_ref().map(|folder| JobDir { path: folder.path().into(), id: 1 });
        let _lock = Lock::take(&live).unwrap();
        std::fs::copy(live.lock(), copy.lock()).unwrap();
        assert!(is_running(&live) && !is_running(&copy));
    }
}
