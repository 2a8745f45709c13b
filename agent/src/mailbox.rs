//! The ways to reach an agent's threads, each of which sleeps in its own way.

use std::fs::File;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender};
use dalsegno_core::Rank;
use dalsegno_logging::LogMemory;
use dalsegno_os::{Doorbell, locked};
use dalsegno_recovery::RankLogs;
use dalsegno_recovery::agent::{Command, LogTask, ReplicatorTask};
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::replica::Base;

use crate::catalog::RankCatalog;
use crate::error::{AgentError, During, Result};

pub(crate) type Logs = RankLogs<RankCatalog, RankCatalog>;

/// For a supervisor, which sleeps in `poll`.
#[derive(Clone)]
pub(crate) struct Mailbox {
    mail: Sender<Mail>,
    waker: Arc<OwnedFd>,
}

pub(crate) struct Inbox {
    mail: Receiver<Mail>,
    waker: Arc<OwnedFd>,
}

pub(crate) enum Mail {
    Command(Command),
    /// One of the rank's processes has ended.
    Exited,
    /// The agent has more of the standard input.
    MoreInput,
}

/// For a log server, which sleeps on the bell that its rank rings.
pub(crate) struct LogHandle {
    jobs: Sender<LogJob>,
    pub memory: LogMemory,
}

pub(crate) enum LogJob {
    Task(LogTask),
    /// For a thread that copies out of the logs.
    Read(Box<dyn FnOnce(&mut Logs) + Send>),
    /// This is dropped once the rank's events so far would outlive this node.
    Secure(Sender<()>),
}

pub(crate) struct ReplicatorHandle {
    jobs: Sender<ReplicatorJob>,
    /// Shut down when the buddy changes, as the old one may never answer.
    pub stream: Mutex<Option<TcpStream>>,
}

pub(crate) enum ReplicatorJob {
    Task(ReplicatorTask),
    Offer(Rank, Base<(Record, Arc<File>)>),
}

impl Mailbox {
    pub fn new() -> Result<(Self, Inbox)> {
        let waker = Arc::new(Doorbell::new_descriptor().during("make a mailbox")?);
        let (sender, receiver) = crossbeam_channel::unbounded();
        Ok((Self { mail: sender, waker: Arc::clone(&waker) }, Inbox { mail: receiver, waker }))
    }

    pub fn send(&self, command: Command) {
        self.put(Mail::Command(command));
    }

    pub fn put(&self, mail: Mail) {
        if self.mail.send(mail).is_ok() {
            let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
        }
    }
}

impl Inbox {
    pub fn take(&self) -> impl Iterator<Item = Mail> {
        let _ = rustix::io::read(&self.waker, &mut [0; 8]);
        self.mail.try_iter()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }
}

impl LogHandle {
    pub fn new(memory: LogMemory) -> (Self, Receiver<LogJob>) {
        let (jobs, queued) = crossbeam_channel::unbounded();
        (Self { jobs, memory }, queued)
    }

    pub fn send(&self, task: LogTask) {
        self.put(LogJob::Task(task));
    }

    /// Comes behind all earlier tasks, and waits for the result.
    pub fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Logs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = crossbeam_channel::bounded(1);
        self.put(LogJob::Read(Box::new(move |logs| _ = answer.send(work(logs)))));
        answered.recv().map_err(|_| AgentError::ThreadLost)?
    }

    /// Waits until the rank's events so far would outlive this node.
    pub fn secure(&self) {
        Self::secure_all([self]);
    }

    pub fn secure_all<'a>(logs: impl IntoIterator<Item = &'a Self>) {
        let (waiter, released) = crossbeam_channel::bounded(0);
        logs.into_iter().for_each(|log| log.put(LogJob::Secure(waiter.clone())));
        drop(waiter);
        let _ = released.recv();
    }

    fn put(&self, job: LogJob) {
        let _ = self.jobs.send(job);
        self.memory.agent_bell().ring();
    }
}

impl ReplicatorHandle {
    pub fn new() -> (Self, Receiver<ReplicatorJob>) {
        let (jobs, queued) = crossbeam_channel::unbounded();
        (Self { jobs, stream: Mutex::default() }, queued)
    }

    pub fn offer(&self, rank: Rank, base: Base<(Record, Arc<File>)>) {
        let _ = self.jobs.send(ReplicatorJob::Offer(rank, base));
    }

    pub fn send(&self, task: ReplicatorTask) {
        let (mut stream, is_new_buddy) = (locked(&self.stream), matches!(task, ReplicatorTask::Buddy(_)));
        let _ = self.jobs.send(ReplicatorJob::Task(task));
        stream.take_if(|_| is_new_buddy).inspect(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}
