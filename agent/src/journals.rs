//! What outlives the processes of one rank before it joins, and its open files afterwards.
//!
//! Which process will join is not known when it starts. So each *candidate* gets an early journal and a
//! locker, and the others' are dropped when one has joined.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use dalsegno_logging::{EVENT_SIZE, Records, decode_event};
use dalsegno_os::{Extent, SharedFile, socket};
use dalsegno_recovery::Board;
use dalsegno_recovery::enrolment::{Answer, CandidateId, Enrolment, Failure, Question, Role};
use dalsegno_recovery::link::VERSION;
use dalsegno_recovery::undo::UndoSettings;
use rustix::fs::MemfdFlags;
use rustix::process::Pid;

use crate::Result;
use crate::connection::Connection;
use crate::error::During;

/// A process that takes longer to put its question is hung up on.
const PATIENCE: Duration = Duration::from_secs(30);

/// The node's board, and the file that its processes map.
pub(crate) struct SharedBoard {
    file: SharedFile,
    pub board: Board,
}

#[derive(Default)]
pub(crate) struct Journals {
    /// In the order in which they first started.
    candidates: Vec<Candidate>,
    /// The programs that have enrolled since the rank's command was last started.
    enrolled: Vec<u32>,
    /// Whether any incarnation has joined. Its candidate is then the only one, if it had a journal.
    pub has_joined: bool,
}

struct Candidate {
    id: CandidateId,
    /// The early journal and the locker.
    descriptors: [OwnedFd; 2],
    process: Option<Pid>,
}

/// Finds the early journal at the start of a rank's events.
#[derive(Default)]
pub(crate) struct EarlySearch {
    records: Records,
    first: Option<Vec<u8>>,
    has_events: bool,
}

impl SharedBoard {
    pub fn create(ranks: usize) -> Result<Self> {
        let extent = Extent::first(Board::size(ranks));
        let made = SharedFile::create("dalsegno-board", extent.len as u64)
            .and_then(|file| Ok((file.map(extent)?, file)));
        made.map(|(memory, file)| Self { file, board: Board::new(memory) })
            .during("create the job's shared memory")
    }

    /// A process that has died meanwhile needs no answer.
    pub fn answer(
        &self,
        mut link: Connection,
        place: usize,
        (unrecorded, undo): (&[PathBuf], Option<UndoSettings>),
        role: Role,
        more: &[OwnedFd],
    ) -> Result<()> {
        let descriptors: Vec<BorrowedFd<'_>> =
            [self.file.as_fd()].into_iter().chain(more.iter().map(AsFd::as_fd)).collect();
        let _ = socket::send_descriptors(&link, &descriptors);
        link.queue(&VERSION)?;
        link.queue(&Answer { place, unrecorded: unrecorded.into(), undo, role })?;
        link.write_some();
        Ok(())
    }
}

pub(crate) fn hear(link: &mut Connection) -> Option<Question> {
    let mut question = link.wait_for(PATIENCE)?;
    if let Question::Failed(Failure::Diverged(how)) = &mut question {
        crate::divergence::explain(how);
    }
    Some(question)
}

impl Journals {
    /// For a rank that has run under another agent.
    pub fn import(search: EarlySearch) -> Result<Self> {
        let early = search.first.as_deref().and_then(dalsegno_process::early_journal);
        let candidate = early
            .map(|(id, journal)| Candidate::new(id, &journal))
            .transpose()
            .during("keep a rank's journal")?;
        Ok(Self {
            candidates: candidate.into_iter().collect(),
            enrolled: Vec::new(),
            has_joined: search.has_events,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.candidates.is_empty()
    }

    /// The rank's command is started.
    pub fn begin(&mut self) {
        self.enrolled.clear();
        self.candidates.iter_mut().for_each(|candidate| candidate.process = None);
    }

    /// As `begin`, if this program has been started as often as it was in the job.
    pub fn begin_again_with(&mut self, program: u32) {
        let started = self.enrolled.iter().filter(|&&earlier| earlier == program).count() as u32;
        if self
            .candidates
            .iter()
            .any(|candidate| candidate.id.program == program && candidate.id.occurrence < started)
        {
            self.begin();
        }
    }

    /// `None` if the rank is known to be another process.
    pub fn enrol(
        &mut self,
        process: Pid,
        program: u32,
        is_joining: bool,
        settings: Enrolment,
    ) -> Result<Option<(Role, &[OwnedFd])>> {
        let occurrence = self.enrolled.iter().filter(|&&earlier| earlier == program).count() as u32;
        let id = CandidateId { program, occurrence };
        self.enrolled.push(program);
        let is_its_own = |candidate: &Candidate| candidate.id == id || (self.has_joined && is_joining);
        let at = match self.candidates.iter().position(is_its_own) {
            Some(at) => at,
            None if self.has_joined && !self.candidates.is_empty() => return Ok(None),
            None => {
                self.candidates.push(Candidate::new(id, &[]).during("keep a rank's journal")?);
                self.candidates.len() - 1
            }
        };
        let candidate = &mut self.candidates[at];
        candidate.process = Some(process);
        Ok(Some((
            Role::Candidate(Enrolment { id, has_joined: self.has_joined, ..settings }),
            &candidate.descriptors,
        )))
    }

    /// Whether this process's journal is the one that goes furthest.
    pub fn is_last(&self, process: Pid) -> bool {
        self.has_joined || self.candidates.last().is_some_and(|candidate| candidate.process == Some(process))
    }

    pub fn join(&mut self, process: Pid) {
        // An earlier program of the same process has run another in its place.
        if let Some(at) = self.candidates.iter().rposition(|candidate| candidate.process == Some(process)) {
            self.candidates = vec![self.candidates.swap_remove(at)];
        }
        self.has_joined = true;
    }
}

impl Candidate {
    fn new(id: CandidateId, journal: &[u8]) -> io::Result<Self> {
        let mut early =
            std::fs::File::from(rustix::fs::memfd_create("dalsegno-journal", MemfdFlags::CLOEXEC)?);
        io::Write::write_all(&mut early, journal)?;
        Ok(Self { id, descriptors: [early.into(), socket::to_itself()?], process: None })
    }
}

impl EarlySearch {
    /// Takes encoded events, from the rank's first on.
    pub fn take(&mut self, events: &[u8]) {
        self.has_events |= !events.is_empty();
        if self.first.is_none() {
            let mut events =
                events.as_chunks::<EVENT_SIZE>().0.iter().filter_map(|&event| decode_event(event));
            self.first = events.find_map(|event| self.records.take(event)).map(|(_, record)| record);
        }
    }
}
