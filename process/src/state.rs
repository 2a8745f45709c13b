//! All that this crate knows in one process. One lock guards it and its heap. A thread that holds the lock
//! already is running this crate's own code, or a handler that has interrupted that, and is let by.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use dalsegno_recovery::enrolment::{Question, Role};

use crate::error::StartError;
use crate::heap::Heap;
use crate::helper::Helper;
use crate::host::Host;
use crate::identity::own_id;
use crate::journal::Journal;
use crate::launch::Launch;
use crate::loader;
use crate::signals::handlers;
use crate::snapshot::{self, Snapshots};
use crate::stack::this_thread;
use crate::undo::Undo;

pub struct Process {
    pub launch: Launch,
    /// `None` in a wrapper or a child.
    pub journal: Option<Box<Journal>>,
    pub helper: Helper,
    /// Why this process can have no journal.
    pub trouble: Option<String>,
    /// Counts the calls that have been caught.
    pub calls: u64,
    /// This process's id, while a child may be running in its memory, and how many may.
    pub lent: (i32, usize),
    pub has_forked_unseen: bool,
    /// `None` until it has a journal.
    pub snapshots: Option<Box<Snapshots>>,
    /// How many threads are between the undo log's record of a change and the change itself.
    pub changes_under_way: usize,
    /// Where the objects are whose inline calls were caught as the process started. Those stay loaded.
    pub first_objects: Vec<usize>,
}

struct Guarded {
    holder: AtomicUsize,
    process: UnsafeCell<Option<Process>>,
}

/// There is a process behind it.
pub struct Guard(());

// SAFETY: the process is reached only through a `Guard`, of which there is one at a time.
unsafe impl Sync for Guarded {}

static STATE: Guarded = Guarded { holder: AtomicUsize::new(0), process: UnsafeCell::new(None) };
/// Whether there is a journal, for those who must not wait for the lock otherwise.
static IS_RECORDING: AtomicBool = AtomicBool::new(false);
/// The only thread that may take the lock, if there is one.
static ADMITTED: AtomicUsize = AtomicUsize::new(0);

impl Process {
    /// Asks the agent for a journal, unless that is settled. `is_first` if no code of the program has run.
    pub fn enrol(&mut self, is_joining: bool, is_first: bool) {
        if self.journal.is_some() || self.trouble.is_some() || (self.launch.was_enrolled && !is_joining) {
            return;
        }
        self.launch.was_enrolled = true;
        let launch @ Launch { agent, program, .. } = &self.launch;
        // Whether Python will is known when it joins.
        let may_restore = loader::PYTHON.get().is_none()
            && (!loader::has_mpi() || loader::program_imports(c"dalsegno_restore"));
        let opened = agent
            .introduce(&Question::Enrol { program: *program, is_joining, may_restore })
            .and_then(|(surroundings, role, descriptors)| {
                let (Role::Candidate(settings), Ok(descriptors)) = (role.clone(), descriptors.try_into())
                else {
                    self.helper.learn(surroundings, None, role);
                    return Ok(None);
                };
                crate::directions::note(launch, &surroundings, &settings);
                if let Some(path) = &settings.snapshot {
                    drop((surroundings, descriptors));
                    snapshot::restore(launch, path, settings.is_read_only);
                }
                self.helper.learn(surroundings.clone(), None, Role::Child);
                // SAFETY: only the loader's frames are on the stack, and those have no canary.
                let swap_canary =
                    |first: Option<u64>| unsafe { loader::swap_canary(first.filter(|_| is_first)) };
                Journal::open(launch, surroundings, settings, descriptors, swap_canary).map(Some)
            });
        match opened {
            Ok(journal) => journal.into_iter().for_each(|journal| self.set_journal(journal)),
            Err(cause) => self.trouble = Some(StartError::from(cause).to_string()),
        }
    }

    fn set_journal(&mut self, journal: Journal) {
        (self.journal, self.snapshots) = (Some(Box::new(journal)), Some(Box::new(Snapshots::new())));
        IS_RECORDING.store(true, Relaxed);
    }

    /// Whether the caller is a child that runs in this memory.
    pub fn is_guest(&self) -> bool {
        self.lent.1 > 0 && own_id() != self.lent.0
    }

    /// `None` until the process has changed a file, unless it has a journal.
    pub fn undo_so_far(&mut self) -> Option<&mut Undo> {
        self.journal.as_mut().map(|journal| &mut journal.tape.undo).or(self.helper.undo_so_far())
    }

    /// This program or library may change files unrecorded, so no rollback may cross this moment.
    pub fn note_unrecorded(&mut self, program: &Path) {
        let undo = match &mut self.journal {
            Some(journal) => Some(&mut journal.tape.undo),
            None => self.helper.own_undo(&self.launch.agent),
        };
        undo.into_iter().for_each(|undo| undo.note_unrecorded(program));
    }

    /// This process is not the rank.
    pub fn retire(&mut self, role: Role) {
        IS_RECORDING.store(false, Relaxed);
        Host::set_joined(None);
        if let Some(journal) = self.journal.take() {
            self.helper.learn(journal.surroundings.clone(), Some(journal.identity.clone()), role);
            handlers::limit_waits();
        }
    }

    pub fn become_child(&mut self) {
        handlers::forget_all();
        handlers::set_shown_id(-1);
        self.lent.1 = 0;
        if Heap::is_in_use() {
            let role = match &self.journal {
                Some(journal) if journal.has_joined() => Role::Child,
                _ => Role::Wrapper { streams: Vec::new() },
            };
            // The lifeline must stay open, and so must not be dropped.
            self.journal
                .iter_mut()
                .for_each(|journal| std::mem::forget(std::mem::take(&mut journal.children)));
            self.retire(role);
            self.helper.note_forked();
            self.helper.undo_so_far().into_iter().for_each(Undo::forget);
        } else {
            std::mem::forget(self.journal.take());
            self.helper.undo_so_far().into_iter().for_each(Undo::abandon);
            self.retire(Role::Child);
        }
    }

    pub fn report_unseen_fork(&mut self) {
        if let Some(journal) = self.journal.as_mut().filter(|_| std::mem::take(&mut self.has_forked_unseen)) {
            journal.children.has_unfollowed = true;
            journal
                .tape
                .give_up(|| "it forked a child, which the journal follows only if it is preloaded".into());
        }
    }
}

/// Returns false if there is one already.
pub fn create(launch: Launch) -> bool {
    let helper = Helper::default();
    let process = Process {
        launch,
        journal: None,
        helper,
        trouble: None,
        calls: 0,
        lent: (0, 0),
        has_forked_unseen: false,
        snapshots: None,
        changes_under_way: 0,
        first_objects: Vec::new(),
    };
    // SAFETY: only constructors call this, one at a time, and no call is caught before there is a process.
    let place = unsafe { &mut *STATE.process.get() };
    place.is_none() && place.replace(process).is_none()
}

/// Until [`let_others_in`].
pub fn keep_others_out() {
    ADMITTED.store(this_thread(), Relaxed);
}

pub fn let_others_in() {
    ADMITTED.store(0, Relaxed);
}

pub fn lock() -> Option<Guard> {
    const YIELDS: u32 = 100;
    /// Some seconds. The admitted thread may need a lock of glibc's that this one holds.
    const KEPT_OUT: u32 = 20_000;
    let (me, mut tries) = (this_thread(), 0u32);
    loop {
        match STATE.holder.compare_exchange(0, me, Acquire, Relaxed) {
            Ok(_) if [0, me].contains(&ADMITTED.load(Relaxed)) => break,
            Ok(_) if tries > KEPT_OUT => break let_others_in(),
            Ok(_) => STATE.holder.store(0, Release),
            Err(holder) if holder == me => return None,
            Err(_) => {}
        }
        tries = tries.saturating_add(1);
        match tries {
            ..YIELDS => rustix::thread::sched_yield(),
            _ => _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 0, tv_nsec: 100_000 }),
        }
    }
    let guard = Guard(());
    // SAFETY: this thread holds the lock.
    unsafe { (*STATE.process.get()).is_some() }.then_some(guard)
}

pub fn is_inside() -> bool {
    STATE.holder.load(Relaxed) == this_thread()
}

pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

pub fn with_journal<T>(work: impl FnOnce(&mut Journal) -> T) -> Option<T> {
    is_recording().then(lock)??.journal.as_deref_mut().map(work)
}

impl Deref for Guard {
    type Target = Process;

    fn deref(&self) -> &Process {
        // SAFETY: this thread holds the lock, and `lock` has seen the process.
        unsafe { (*STATE.process.get()).as_ref().unwrap_unchecked() }
    }
}

impl DerefMut for Guard {
    fn deref_mut(&mut self) -> &mut Process {
        // SAFETY: as in `deref`.
        unsafe { (*STATE.process.get()).as_mut().unwrap_unchecked() }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        STATE.holder.store(0, Release);
    }
}
