//! One of a rank's processes, with the group that it leads.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crossbeam_channel::Receiver;
use dalsegno_core::Rank;
use dalsegno_os::{Lifeline, ProcessHandle};
use dalsegno_recovery::End;
use dalsegno_recovery::enrolment::{CHECKS_PATHS, JOURNAL_VARIABLE};
use dalsegno_recovery::link::{AGENT_VARIABLE, SECRET_VARIABLE};
use rustix::process::{Pid, Signal};

use crate::Result;
use crate::error::During;
use crate::mailbox::Mail;
use crate::node::Node;
use crate::reaper::REAPER;

/// A child of the agent. Dropping it kills the group.
pub(super) struct Process {
    pub pid: Pid,
    ends: Receiver<End>,
    end: Option<End>,
    /// If this is only a wrapper around the process that joined the job: that one, unless it was gone.
    inner: Option<Option<ProcessHandle>>,
    lifelines: Vec<Lifeline>,
}

impl Process {
    /// The rank's supervisor hears when it ends.
    pub fn spawn(node: &Node, rank: Rank, socket: &str, [input, out, err]: [Stdio; 3]) -> Result<Self> {
        let config = &node.config;
        let (program, working_dir) = config.program.of_rank(rank, &config.working_dir);
        let (mut command, mut name) = (Command::new(&program.path), program.argv.first());
        if config.log.is_some() && dalsegno_process::bypasses_the_journal(&working_dir.join(&program.path)) {
            // A process that has the journal starts the tracer.
            (command, name) = (Command::new("/bin/sh"), None);
            command.args(["-c", r#"exec "$0" "$@""#]).arg(&program.path);
        }
        name.into_iter().for_each(|name| _ = command.arg0(name));
        command.args(program.argv.iter().skip(1));
        super::variables::set(&mut command, config, &program, rank)?;
        command.env(AGENT_VARIABLE, socket).env(SECRET_VARIABLE, config.secret.to_text());
        working_dir.metadata().on_file("enter the working folder", &working_dir)?;
        // A job that a rank starts must not take its parent's word for it.
        command.env_remove(JOURNAL_VARIABLE);
        if config.log.is_some() {
            let stranded =
                node.undo.as_ref().map(|undo| undo.stranded(config)).transpose()?.unwrap_or_default();
            let is_rerun =
                config.place(rank).and_then(|place| node.board.board.of(place)?.rerun_at()).is_some();
            let value = if stranded.is_empty() && !is_rerun { "1" } else { CHECKS_PATHS };
            dalsegno_os::process::without_random_addresses(command.env(JOURNAL_VARIABLE, value));
        }
        command.current_dir(&working_dir).stdin(input).stdout(out).stderr(err);
        dalsegno_os::process::tie_to_this_thread(&mut command);
        super::variables::set_process_id(&mut command, config, name)?;
        // A block that has moved in with another would take the same processors.
        let binding = config.binding.as_ref().filter(|_| !config.is_crowded);
        let bound =
            binding.map(|binding| binding.enter(config.place(rank).unwrap_or_default(), config.size()));
        let _bound = bound.transpose().during("bind a rank to its processors")?;
        let ((sender, ends), mailbox) = (crossbeam_channel::bounded(1), node.rank(rank).mailbox.clone());
        let start = || command.spawn().map(|child| Pid::from_child(&child)).on_file("start", &program.path);
        let pid = REAPER.watch(start, move |end| {
            let _ = sender.send(end);
            mailbox.put(Mail::Exited);
        })?;
        let lifelines = vec![Lifeline::of_group(pid).during("make a pipe")?];
        Ok(Self { pid, ends, end: None, inner: None, lifelines })
    }

    /// The process with this id has joined the job.
    pub fn joined_by(&mut self, pid: Pid) -> Result<()> {
        self.inner = (pid != self.pid).then(|| ProcessHandle::of(pid));
        if self.inner.is_some() {
            // A wrapper such as timeout(1) puts it in another group.
            self.lifelines.push(Lifeline::of_process(pid).during("make a pipe")?);
        }
        Ok(())
    }

    pub fn ended(&mut self) -> Option<End> {
        self.end = self.end.or_else(|| self.ends.try_recv().ok());
        self.end
    }

    pub fn signal(&self, signal: Signal) {
        // A group's number is not given to another while it has members, and ids are not reused at once.
        let _ = rustix::process::kill_process_group(self.pid, signal);
    }

    /// Kills whatever is left, and returns once none of it can touch the logs again.
    pub fn end(mut self) -> End {
        self.kill();
        if let Some(Some(inner)) = &self.inner {
            inner.kill();
            inner.await_end();
        }
        self.ended().or_else(|| self.ends.recv().ok()).unwrap_or(End::Killed(Signal::KILL.as_raw()))
    }

    fn kill(&self) {
        self.signal(Signal::KILL);
        // It may have left its group.
        REAPER.signal(self.pid, Signal::KILL);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The lifeline sees to the group.
        REAPER.signal(self.pid, Signal::KILL);
    }
}
