//! Snapshots: an image of the process with all its threads, taken and restored without privilege.
//!
//! The file holds only memory. Whatever the kernel knows of the process is noted in that memory first, and is set
//! again by the restored code itself. So `take` returns once in the rank, and once in each process that becomes it.

mod attributes;
mod context;
mod descriptors;
mod error;
mod file;
mod fingerprint;
mod layout;
mod meeting;
mod pages;
pub(crate) mod pending;
mod restorer;
mod rewind;
mod robust;
mod semaphores;
mod threads;
mod windows;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use attributes::Attributes;
use dalsegno_os::{aside, clock};
use dalsegno_recovery::checkpoint::Snapshot;
use dalsegno_recovery::enrolment::{Failure, Question, Role};
use descriptors::{Inheritance, OpenFiles};
pub use error::Misfit;
use error::Unfit;
use file::Header;
use fingerprint::Fingerprints;
use meeting::Attendance;
use pages::Stage;
pub use pending::Pending;
pub use restorer::{RESTORE_VARIABLE, restore};
use rustix::time::ClockId;
use semaphores::Semaphores;
pub use semaphores::is_semaphore;
use threads::Threads;
pub use threads::avoid_kept_ids;
use windows::Windows;

use crate::drill::Moment;
use crate::host::{SnapshotOrder, SnapshotOutcome};
use crate::journal::{Journal, Readiness};
use crate::launch::Launch;
use crate::signals::Blocked;
use crate::state::{self, Process};

/// What one snapshot keeps for the next.
pub struct Snapshots {
    inheritance: Inheritance,
    threads: Threads,
    fingerprints: Fingerprints,
    semaphores: Semaphores,
    stage: Option<Stage>,
}

/// A process that has become the snapshot, and whose other threads still stand.
struct Restored {
    environment: Vec<u8>,
    attributes: Attributes,
    files: OpenFiles,
    windows: Windows,
}

impl Snapshots {
    /// For a process that may be the rank.
    pub fn new() -> Self {
        Self {
            inheritance: Inheritance::note(),
            threads: Threads::new(),
            fingerprints: Fingerprints::default(),
            semaphores: Semaphores::default(),
            stage: None,
        }
    }

    /// Every other thread stands. `None` in the process that has taken it.
    fn write(
        &mut self,
        journal: &mut Journal,
        launch: &Launch,
        (order, began): (SnapshotOrder, u64),
        attendance: Option<&Attendance>,
    ) -> Result<Option<Restored>, Unfit> {
        let windows = attendance.map(|its| Windows::note(&launch.agent, its.place)).transpose();
        let windows = windows.map_err(Unfit::Window)?.unwrap_or_default();
        let files = OpenFiles::note(journal.descriptors(), &self.inheritance, &order.handed_down)?;
        let (attributes, copies) = (Attributes::note()?, journal.begin_snapshot());
        let stage = match &mut self.stage {
            Some(stage) => stage,
            none => none.insert(Stage::new().map_err(Unfit::Unwritten)?),
        };
        let path = CString::new(order.path.as_os_str().as_bytes()).unwrap_or_default();
        // Allocating may map memory, which the survey must have seen.
        let (header, head) = loop {
            let (used, began) = (aside::used(), journal.descriptors().began);
            let (regions, files) =
                layout::survey(&mut self.fingerprints, &mut self.semaphores, launch.own_folder(), began)?;
            let header = Header::new(regions, files, self.threads.entrance());
            let head = header.encode();
            if aside::used() == used {
                break (header, head);
            }
        };
        let mut written = Err(rustix::io::Errno::IO);
        let environment = self.threads.suspend_own(|| {
            let halfway = || journal.tape.pass(Moment::Before, "snapshot");
            written = pages::write(&path, (&head, &header.regions, &windows), stage, order.memory, halfway);
        });
        if let Some(environment) = environment {
            journal.keep_copies(copies);
            return Ok(Some(Restored { environment, attributes, files, windows }));
        }
        if written == Err(rustix::io::Errno::FBIG) {
            pending::discard(libc::SIGXFSZ);
        }
        let mut summary = order.summary;
        (summary.digest.len, summary.digest.crc) =
            written.map_err(Unfit::Unwritten).inspect_err(|_| _ = rustix::fs::unlink(&order.path))?;
        journal.tape.pass(Moment::After, "snapshot");
        let cost = order.waited + Duration::from_nanos(clock::read(ClockId::Monotonic) - began);
        let meeting = attendance.map(|its| its.meeting);
        launch.agent.tell(&Question::Snapshot(Box::new(Snapshot { summary, cost, meeting })));
        journal.end_snapshot();
        Ok(None)
    }
}

/// The calling thread is in the library, and holds the process's lock.
pub fn take(process: &mut Process, order: SnapshotOrder) -> SnapshotOutcome {
    let began = clock::read(ClockId::Monotonic);
    let Process { journal: Some(journal), snapshots: Some(snapshots), launch, .. } = process else {
        return SnapshotOutcome::PutOff;
    };
    let meet =
        |journal: &Journal| journal.seat().map(|seat| Attendance::begin(seat, &launch.agent)).transpose();
    match journal.ready_for_snapshot() {
        Readiness::Ready if process.lent.1 == 0 && process.changes_under_way == 0 => {}
        Readiness::Ready | Readiness::Replaying => return SnapshotOutcome::PutOff,
        Readiness::Unfit(why) => {
            // Or else the others would wait for it.
            meet(journal).into_iter().flatten().for_each(Attendance::leave);
            return SnapshotOutcome::Refused(why.into());
        }
    }
    let (mut pending, _blocked, mut attendance) = (Pending::note(), Blocked::all(), None);
    let written = snapshots.threads.stop().and_then(|()| {
        attendance = meet(journal)?;
        pending.review();
        snapshots.write(journal, launch, (order, began), attendance.as_ref())
    });
    let outcome = match written {
        Ok(None) => SnapshotOutcome::Taken,
        Ok(Some(restored)) => {
            come_back(process, (restored, attendance.take()), pending).unwrap_or_else(|why| {
                process
                    .launch
                    .agent
                    .fail(Failure::Unrepeatable(format!("its snapshot cannot be restored, as {why}")))
            })
        }
        Err(why) => SnapshotOutcome::Refused(why.to_string()),
    };
    attendance.into_iter().for_each(Attendance::leave);
    Threads::release();
    outcome
}

/// Whether a process on this node could become the snapshot in this file.
pub fn check_snapshot(path: &Path) -> Result<(), Misfit> {
    Header::read(&file::open(path)?)?.0.check(None)
}

fn come_back(
    process: &mut Process,
    (restored, attendance): (Restored, Option<Attendance>),
    mut pending: Pending,
) -> Result<SnapshotOutcome, Misfit> {
    let Restored { environment, attributes, files, windows } = restored;
    let Process { journal: Some(journal), snapshots: Some(snapshots), launch, helper, .. } = process else {
        return Err(Misfit::Garbled);
    };
    launch.renew(environment).ok_or(Misfit::Garbled)?;
    attributes.restore(&launch.environment);
    let ids = snapshots.threads.take_up();
    (snapshots.stage, snapshots.inheritance) = (None, Inheritance::note());
    snapshots.semaphores = Semaphores::default();
    let inherited = files.restore()?;

    let enrol = Question::Enrol { program: launch.program, is_joining: true, may_restore: true };
    let (surroundings, role, descriptors) = launch.agent.introduce(&enrol).map_err(Misfit::Agent)?;
    let (Role::Candidate(settings), Ok([_, locker])) = (role, <[_; 2]>::try_from(descriptors)) else {
        return Err(Misfit::Garbled);
    };
    helper.learn(surroundings.clone(), None, Role::Child);
    journal.move_in(launch.agent.clone(), surroundings, settings, locker, &inherited);
    if let Some((attendance, seat)) = attendance.zip(journal.seat()) {
        attendance.come_back(seat, || windows.share_again(&launch.agent).map_err(Misfit::Window))?;
    }
    journal.identity.follow_threads(&ids);
    pending.follow_threads(&ids);
    journal.keep_pending(pending);
    // What the other threads do would count as a replay until the history is known.
    state::keep_others_out();
    threads::keep_ids(journal.identity.kept_ids().next().is_some());
    launch.agent.tell(&Question::Restored);
    let (agent, secret) = launch.agent.name_and_secret();
    Ok(SnapshotOutcome::Restored { agent, secret })
}
