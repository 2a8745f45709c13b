//! Admitting an incarnation, and telling it where its predecessors left off.

use std::os::fd::AsFd;

use dalsegno_core::{Incarnation, Rank};
use dalsegno_os::{SharedFile, socket};
use dalsegno_recovery::checkpoint::Summary;
use dalsegno_recovery::link::{LogPlan, Past, VERSION, Welcome};
use dalsegno_transports::Plan;

use super::Attendant;
use super::connection::Connection;
use super::life::Running;
use crate::error::During;
use crate::keeper::RankKeeper;
use crate::{AgentEvent, Launch, Result};

impl Attendant<'_> {
    /// Someone is calling the rank's listener.
    pub(super) fn admit(&mut self) -> Result<()> {
        let Some(running) = &mut self.running else { return Ok(()) };
        let Some((mut link, pid)) = running.listener.as_ref().and_then(Connection::accept) else {
            return Ok(());
        };
        running.listener = None;
        running.process.joined_by(pid);
        let launch = running.launch;
        if let (Some(feed), Some(_)) = (&mut running.feed, &self.checkpoints) {
            feed.make_exact()?;
        }

        let (past, history) = self.gather_past(launch)?;
        let (node, post) = (self.node, self.node.post(self.rank));
        post.control.set_restarts_seen(self.briefing.restarts_seen());
        let mut descriptors = vec![node.memory.file.as_fd()];
        descriptors.extend(post.bell.descriptor());
        descriptors.push(history.as_fd());
        descriptors.extend(post.listener.as_ref().map(AsFd::as_fd));
        node.report(AgentEvent::Attached {
            rank: self.rank,
            checkpoint: past.checkpoint.as_ref().map(|from| from.number),
        });
        match socket::send_descriptors(&link, &descriptors) {
            // The rank has died already, which is noticed in the usual way.
            Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => {}
            sent => sent.during("hand a rank its memory")?,
        }
        link.queue(&VERSION)?;
        link.queue(&self.welcome(launch, past))?;
        self.briefing.first_letter().iter().try_for_each(|letter| link.queue(letter))?;
        link.flush(post);
        if let Some(running) = &mut self.running {
            running.link = Some(link);
        }
        Ok(())
    }

    fn welcome(&self, launch: Launch, past: Past) -> Welcome<Plan> {
        let (config, memory, index) = (&self.node.config, &self.node.memory, self.rank.index());
        let log = config.log.as_ref().zip(self.checkpoints.as_ref()).map(|(log, checkpoints)| LogPlan {
            storage: log.storage,
            geometry: log.geometry,
            ledger: memory.ledger.nth(index),
            pool: memory.pool.nth(index),
            checkpoint_dir: checkpoints.dir.clone(),
        });
        Welcome {
            rank: self.rank,
            incarnations: self.briefing.incarnations().to_vec(),
            early_completion: config.early_completion,
            crowded: std::thread::available_parallelism()
                .is_ok_and(|processors| config.size > processors.get()),
            control: memory.control.nth(index),
            bells: memory.bells,
            transport: self.node.transport.clone(),
            log,
            past,
            kill: launch.kill,
        }
    }

    /// Returns the past, and the file with its events.
    fn gather_past(&mut self, launch: Launch) -> Result<(Past, SharedFile)> {
        let mut past = Past { reached: launch.reached, ..Past::default() };
        let Some(checkpoints) = &mut self.checkpoints else { return Ok((past, history_file()?)) };
        let record = checkpoints.choose(self.node)?;
        past.next_checkpoint = checkpoints.next_number();
        past.checkpoint = record.as_ref().map(|record| record.summary.clone());
        if let Some(Running { checkpoint, .. }) = &mut self.running {
            *checkpoint = record;
        }

        let summary = past.checkpoint.clone();
        let own = self.node.keepers[self.rank.index()]
            .ask(move |keeper, _| Ok((keeper.rank_started()?, copy_history(keeper, summary.as_ref())?)));
        if launch.incarnation > Incarnation::default() {
            // What the dead incarnations were sent, and whatever senders go on sending to the dead.
            let (receiver, serial) = (self.rank, self.briefing.restarts_seen());
            let keepers = self.node.keepers.iter();
            let asked: Vec<_> = keepers
                .map(|handle| handle.ask(move |keeper, _| Ok(keeper.receiver_restarted(receiver, serial)?)))
                .collect();
            for (sender, answer) in Rank::all(asked.len()).zip(asked) {
                self.briefing.note_logged(sender, answer()?);
            }
        }
        past.logged_from = self.briefing.logged_from();
        let history;
        (past.logged_to, (past.events, history)) = own()?;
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
