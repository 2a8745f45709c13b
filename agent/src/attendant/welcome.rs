//! Admitting the rank's processes, and telling an incarnation where its predecessors left off.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_os::{SharedFile, socket};
use dalsegno_recovery::Notices;
use dalsegno_recovery::checkpoint::Summary;
use dalsegno_recovery::link::{Caller, Greeting, LogPlan, Past, VERSION, Welcome};
use dalsegno_transports::Plan;
use rustix::process::Pid;

use super::Attendant;
use super::connection::Connection;
use super::life::{Running, Wrapper};
use super::process::Process;
use crate::error::During;
use crate::keeper::RankKeeper;
use crate::{Point, RankReport, Result};

impl Attendant<'_> {
    /// Someone is at the rank's gate. A caller that is not expected is hung up on.
    pub(super) fn admit(&mut self) -> Result<()> {
        for (socket, claim) in self.gate.0.admit().during("listen for a rank")? {
            let Some((link, pid)) = Connection::new(socket) else { continue };
            match (Caller::from_claim(claim), &mut self.points) {
                (Caller::Rank { can_step_aside }, _) => self.admit_rank(link, pid, can_step_aside)?,
                (Caller::Stub { rank }, _) => self.admit_stub(link, pid, rank)?,
                (Caller::Snapshot(number), Some(points)) => points.add_snapshot(number.into(), link, pid)?,
                (Caller::Snapshot(_), None) => {}
                (Caller::Journal, _) => self.answer(link, pid)?,
            }
        }
        Ok(())
    }

    fn admit_rank(&mut self, mut link: Connection, pid: Pid, can_step_aside: bool) -> Result<()> {
        let Some(running) = self.running.as_mut().filter(|running| running.link.is_none() && !running.joined)
        else {
            return Ok(());
        };
        let wrapped = pid != running.process.pid;
        self.was_wrapped |= wrapped;
        let has_snapshots = self.points.as_ref().is_some_and(|points| !points.snapshots.is_empty());
        if wrapped && has_snapshots && can_step_aside {
            self.greet(&mut link, &Greeting::WaitAsStub, &[])?;
            let Some(Running { launch, process, .. }) = self.running.take() else { return Ok(()) };
            self.keep_wrapper(Wrapper { process, stub: link })?;
            return if self.wake(&launch)? { Ok(()) } else { self.spawn(launch) };
        }
        if running.from.is_none() {
            // This incarnation starts over, and its own snapshots take their place.
            self.points.iter_mut().for_each(|points| points.snapshots.clear());
            self.recording.journals.join(pid);
        }
        running.process.joined_by(pid)?;
        if wrapped && can_step_aside && self.node.post(self.rank).gauges.takes_snapshots.load(Relaxed) {
            self.greet(&mut link, &Greeting::StepAside, &[])?;
            self.running.iter_mut().zip([link]).for_each(|(running, link)| running.link = Some(link));
            return Ok(());
        }
        self.welcome(link, pid)
    }

    /// The process that was told to step aside has left its link to `rank`, or has had to keep it.
    fn admit_stub(&mut self, stub: Connection, pid: Pid, rank: Option<u32>) -> Result<()> {
        let Some(running) = self.running.as_mut().filter(|running| !running.joined) else { return Ok(()) };
        let Some(link) = running.link.take() else { return Ok(()) };
        let Some(rank) = rank.and_then(|rank| Pid::from_raw(rank as i32)) else {
            return self.welcome(link, pid);
        };
        let process =
            std::mem::replace(&mut running.process, Process::watch(self.node, self.rank, || Ok(rank))?);
        self.keep_wrapper(Wrapper { process, stub })?;
        self.welcome(link, rank)
    }

    fn welcome(&mut self, mut link: Connection, pid: Pid) -> Result<()> {
        let greeted = self.send_welcome(&mut link, pid);
        let Some(running) = &mut self.running else { return greeted };
        // Kept even after a failure, until the process is ended: it would take a hang-up for a fatal error.
        running.link = Some(link);
        greeted?;
        running.joined = true;
        self.node.tell(self.rank, RankReport::Attached(running.from.as_ref().map(|from| from.0)));
        self.briefing.first_letter().map_or(Ok(()), |letter| self.post(&letter))
    }

    fn send_welcome(&mut self, link: &mut Connection, pid: Pid) -> Result<()> {
        let (node, post) = (self.node, self.node.post(self.rank));
        post.gauges.process.store(pid.as_raw_pid(), Relaxed);
        if self.has_dumped {
            super::core_dump::forbid(pid);
        }
        if let Some(feed) = self.feed.as_mut().filter(|_| self.points.is_some()) {
            feed.make_exact()?;
        }
        let (past, history) = self.gather_past()?;
        self.check_repeatable(
            self.running.as_ref().and_then(|running| Some(running.from.as_ref()?.0)),
            false,
        )?;
        self.notices().inspect(Notices::set_joined);
        post.control.set_restarts_seen(self.briefing.restarts_seen());
        let mut descriptors: Vec<_> = post.bell.descriptor().into_iter().chain([history.as_fd()]).collect();
        descriptors.extend(post.listener.as_ref().map(AsFd::as_fd));
        if node.transport.memory.is_some() && node.transport.network.is_some() {
            descriptors.extend(node.ranks.iter().filter_map(|post| post.bell.descriptor()));
        }
        let greeting = Greeting::Welcome(Box::new(self.describe(past)));
        self.greet(link, &greeting, &descriptors)
    }

    fn greet(
        &self,
        link: &mut Connection,
        greeting: &Greeting<Plan>,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<()> {
        match socket::send_descriptors(&*link, &[&[self.node.memory.file.as_fd()], descriptors].concat()) {
            // The rank has died already, which is noticed in the usual way.
            Err(cause)
                if matches!(
                    cause.kind(),
                    std::io::ErrorKind::BrokenPipe | std::io::ErrorKind::ConnectionReset
                ) => {}
            sent => sent.during("hand a rank its memory")?,
        }
        link.queue(&VERSION)?;
        link.queue(greeting)?;
        // Not announced: if this thread were held up, the rank would look for it again much later.
        link.write_some();
        Ok(())
    }

    fn describe(&self, past: Past) -> Welcome<Plan> {
        let (config, memory) = (&self.node.config, &self.node.memory);
        let place = config.place(self.rank).unwrap_or_default();
        let log = config.log.as_ref().map(|log| LogPlan {
            storage: log.storage,
            geometry: log.geometry,
            ledger: memory.ledger.nth(place),
            pool: memory.pool.nth(place),
            checkpoint_dir: log.job_dir.rank(self.rank),
            mirrored: config.is_mirrored(),
            allowance: log
                .snapshot_limit
                .and(log.disk_budget)
                .map_or(u64::MAX, |disk| (disk + log.geometry.pool_size() as u64) / 4),
        });
        Welcome {
            rank: self.rank,
            incarnations: self.briefing.incarnations().to_vec(),
            early_completion: config.early_completion,
            ignores_payloads: config.ignores_payloads,
            block: config.blocks.range(config.block),
            crowded: config.crowded
                || std::thread::available_parallelism()
                    .is_ok_and(|processors| config.size() > processors.get()),
            control: memory.control.nth(place),
            bells: memory.bells,
            transport: self.node.transport.clone(),
            log,
            handed_down: self.handed_down(),
            past,
            kill: self.running.as_ref().and_then(|running| running.launch.kill),
        }
    }

    fn handed_down(&self) -> Vec<u64> {
        static INHERITED: LazyLock<Vec<u64>> = LazyLock::new(dalsegno_os::family::inheritable_inodes);
        let input = self.feed.as_ref().and_then(|feed| feed.ranks_end().ok());
        let streams = self.relays.iter().map(|relay| &relay.ranks_end).chain(&input);
        streams
            .filter_map(|stream| Some(rustix::fs::fstat(stream).ok()?.st_ino))
            .chain(INHERITED.iter().copied())
            .chain(self.recording.journals.inodes())
            .collect()
    }

    /// Returns the past, and the file with its events.
    fn gather_past(&mut self) -> Result<(Past, SharedFile)> {
        let (Some(running), Some(points), Some(keeper)) =
            (&mut self.running, &mut self.points, self.node.keeper(self.rank))
        else {
            return Ok((Past::default(), history_file()?));
        };
        if running.from.is_none() {
            running.from = points.choose()?.map(|record| (Point::Checkpoint(record.summary.number), record));
        }
        let checkpoint = running.from.as_ref().map(|(_, record)| record.summary.clone());
        let summary = checkpoint.clone();
        let (logged_to, (events, history)) = keeper.ask(move |logs, _| {
            Ok((logs.keeper.rank_started()?, copy_history(&logs.keeper, summary.as_ref())?))
        })()?;
        let past = Past {
            logged_to,
            logged_from: self.briefing.logged_from(),
            events,
            checkpoint,
            next_checkpoint: points.next_number(),
            reached: running.launch.reached,
            logs_have_gaps: running.launch.logs_have_gaps,
            first_lengths: running.launch.first_lengths.clone(),
        };
        Ok((past, history))
    }
}

/// The events that a rank restarting from `checkpoint` repeats, and their number.
fn copy_history(keeper: &RankKeeper, checkpoint: Option<&Summary>) -> Result<(u64, SharedFile)> {
    let (file, mut appended) = (history_file()?, Ok(()));
    let count = keeper.read_history(checkpoint, |bytes| {
        if appended.is_ok() {
            appended = file.append(bytes);
        }
    })?;
    appended.during("copy a rank's history").map(|()| (count, file))
}

fn history_file() -> Result<SharedFile> {
    SharedFile::create("dalsegno-history", 0).during("make room for a rank's history")
}
