//! The agents: starting them, pairing them as buddies, and replacing those that are lost.

use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, Instant};

use dalsegno_agent::{AgentConfig, BlockAddress, LogConfig, Order, Origin, Ready};
use dalsegno_core::{Incarnation, Rank, Seq};
use dalsegno_recovery::rollback::Cause;
use dalsegno_recovery::{Interval, Lease, Pairing};

use super::{Ending, Epoch, Flow, stop};
use crate::console::say;
use crate::failure::{Failure, OWN_FAILURE, Result};
use crate::job::agent_link::AgentLink;
use crate::settings::OnDivergence;

pub(super) struct Member {
    pub link: AgentLink,
    /// `None` until it is ready.
    pub address: Option<BlockAddress>,
    /// What it came with: sender, receiver and count.
    logged: Vec<(Rank, Rank, Seq)>,
    /// After a move, no checkpoint falls due here before this time.
    pub calm_until: Option<Instant>,
    pub gone: bool,
}

impl Epoch<'_> {
    pub(super) fn start_members(&mut self) -> Result<()> {
        for block in 0..self.job.settings.cluster.blocks.count() {
            self.job.placement.settle(block).ok_or_else(|| Failure::own("the job has no node left"))?;
            let range = self.job.settings.cluster.blocks.range(block);
            let line = self.job.folders.as_ref().and_then(|folders| folders.lines.last());
            let origin = line.map_or(Origin::Beginning, |line| Origin::Line {
                number: line.number,
                ranks: line.ranks[range.start as usize..range.end as usize].to_vec(),
            });
            self.members.push(self.start_member(block, origin));
        }
        Ok(())
    }

    pub(super) fn all_ready(&self) -> bool {
        self.roster.all_ready()
    }

    pub(super) fn host(&self, block: usize) -> &str {
        self.job.settings.cluster.name(self.job.placement.node(block))
    }

    pub(super) fn lease(&self) -> Duration {
        self.job.settings.cluster.remote.as_ref().map_or(Duration::ZERO, |remote| remote.lease)
    }

    pub(super) fn handle_ready(&mut self, block: usize, Ready { address, logged, checkpoints }: Ready) {
        (self.members[block].address, self.members[block].logged) = (Some(address.clone()), logged);
        self.roster.handle_ready(block);
        for (rank, checkpoint) in self.job.settings.cluster.blocks.ranks(block).zip(checkpoints) {
            self.forget_checkpoints(rank, checkpoint);
        }
        let addresses =
            || Order::Locate(self.members.iter().filter_map(|member| member.address.clone()).collect());
        if self.launched {
            self.members[block].link.send(addresses());
            self.tell_all(&Order::Locate(vec![address]));
            self.take_in(block);
        } else if self.all_ready() {
            self.tell_all(&addresses());
            self.pair_buddies();
            self.launch_when_protected();
        }
    }

    pub(super) fn handle_protected(&mut self, block: usize, generation: u64) {
        if self.roster.handle_protected(block, generation) && self.launched && self.roster.all_protected() {
            say("every node's ranks have a copy on another again");
        }
        self.launch_when_protected();
    }

    pub(super) fn handle_gone(&mut self, block: usize, why: String) -> Flow {
        self.members[block].gone = true;
        let (settings, node) = (&self.job.settings, self.job.placement.node(block));
        let never_ran = !self.launched && self.job.record.whole_job_rollbacks == 0;
        // The hosts that a job has kept include any that it has lost.
        let has_heir = self.job.resumed && self.job.placement.has_spare();
        if (never_ran && !has_heir) || settings.log.is_none() || self.interrupt.is_some() {
            self.interrupted()?;
            return stop(OWN_FAILURE, why);
        }
        if settings.cluster.remote.is_none() {
            return Break(Ending::GoBack(Cause::NoRestartPoint, why, OWN_FAILURE));
        }
        self.job
            .record
            .lost_nodes
            .extend((!self.job.placement.is_lost(block)).then(|| settings.cluster.name(node).to_owned()));
        self.job.placement.lose(node);
        // Its other blocks may still hold their leases.
        (0..self.members.len())
            .filter(|&other| self.job.placement.node(other) == node)
            .for_each(|other| self.members[other].link.sever());
        if !self.launched {
            return Break(Ending::NotStarted(why));
        }
        let Some(origin) = self.replica(block) else {
            return self.replica_lost(format!("{why}, and no other node had a copy of its ranks"));
        };
        if self.job.placement.settle(block).is_none() {
            return stop(OWN_FAILURE, format!("{why}, and the job has no node left"));
        }
        let range = self.job.settings.cluster.blocks.range(block);
        say(format_args!("{why}; ranks {} to {} move to {}", range.start, range.end - 1, self.host(block)));
        self.logs_have_gaps = true;
        self.abandon_line();
        self.abandon_ranks(block);
        self.roster.replace(block);
        self.members[block] = self.start_member(block, origin);
        self.pair_buddies();
        Continue(())
    }

    /// The lines on the nodes' own disks lack the lost node's share.
    pub(super) fn replica_lost(&mut self, why: String) -> Flow {
        let has_lines = self.job.folders.as_ref().is_some_and(|folders| !folders.lines.is_empty());
        if has_lines && self.job.settings.shared_dir.is_none() {
            return stop(
                OWN_FAILURE,
                format!("{why}; with --shared-dir the job could have gone back to a recovery line"),
            );
        }
        Break(Ending::GoBack(Cause::NoRestartPoint, why, OWN_FAILURE))
    }

    pub(super) fn accuse(&mut self, accuser: usize, block: usize, instance: u32) {
        let verdict_at = Lease::surely_over(self.lease(), self.rounds.began.elapsed());
        self.roster.accuse(accuser, block, instance, verdict_at);
    }

    pub(super) fn members_deadline(&self) -> Option<Instant> {
        self.rounds.began.checked_add(self.roster.deadline()?)
    }

    pub(super) fn judge_accusations(&mut self) {
        let now = self.rounds.began.elapsed();
        while let Some((accuser, block)) = self.roster.poll_verdict(now, &self.job.placement) {
            say(format_args!("{} cannot reach {}, which is given up", self.host(accuser), self.host(block)));
            self.members[block].link.sever();
        }
    }

    fn replica(&self, block: usize) -> Option<Origin> {
        let (buddy, generation) = self.roster.replica(block)?;
        Some(Origin::Replica { holder: self.members[buddy].address.as_ref()?.agent?, generation })
    }

    fn start_member(&self, block: usize, origin: Origin) -> Member {
        let instance = self.roster.instance(block);
        let (job, settings) = (&*self.job, &self.job.settings);
        let log = settings.log.zip(job.folders.as_ref()).map(|((storage, geometry), folders)| LogConfig {
            storage,
            geometry,
            disk_budget: settings.log_disk,
            job_dir: folders.local.clone(),
            shared_dir: folders.shared.clone(),
            checkpoints_fall_due: settings.checkpoint_every != Interval::Never,
            keep_all: settings.keep_all,
            snapshot_limit: settings.snapshot_limit,
            unrecorded: settings.unrecorded.clone(),
            code_may_differ: settings.allows_changed_program,
        });
        let config = AgentConfig {
            blocks: settings.cluster.blocks.clone(),
            block,
            instance,
            secret: self.board.secret,
            program: job.program_for_nodes(),
            working_dir: job.working_dir.clone(),
            binding: settings.bind_to,
            memory: settings.route.memory,
            network: settings.route.network.clone(),
            early_completion: settings.early_completion,
            ignores_payloads: settings.on_divergence == OnDivergence::Ignore,
            crowded: job.placement.load(job.placement.node(block)) > 1,
            patience: 2 * self.lease(),
            log,
            origin,
            incarnations: self.supervisor.incarnations(),
            restarts: self.restarts.count(),
        };
        let link = AgentLink::start(&self.board, block, instance, self.host(block));
        link.send(Order::Start(Box::new(config)));
        Member { link, address: None, logged: Vec::new(), calm_until: None, gone: false }
    }

    fn pair_buddies(&mut self) {
        if self.job.settings.log.is_none() {
            return;
        }
        for Pairing { block, buddy, generation } in self.roster.pair(&self.job.placement) {
            self.members[block].link.send(Order::Buddy { block: buddy, generation });
            if buddy.is_none() && self.launched {
                self.job.warn("all ranks are on one node now, so the job will not survive its loss".into());
            }
        }
    }

    fn launch_when_protected(&mut self) {
        if self.launched || !self.roster.all_protected() {
            return;
        }
        self.launched = true;
        let mut logged_from = vec![Vec::new(); self.job.settings.ranks];
        for (sender, receiver, count) in
            self.members.iter_mut().flat_map(|member| std::mem::take(&mut member.logged))
        {
            logged_from[receiver.index()].push((sender, count));
        }
        self.job
            .ranks()
            .zip(logged_from)
            .for_each(|(rank, logged_from)| self.launch(rank, Incarnation::default(), logged_from));
    }

    /// A block that has moved is ready.
    fn take_in(&mut self, block: usize) {
        for entry in std::mem::take(&mut self.members[block].logged) {
            self.tell(entry.1, Order::Logged(vec![entry]));
        }
        if self.supervisor.all_finalizing() {
            self.members[block].link.send(Order::ReleaseFinalize);
        }
        self.members[block].calm_until = Some(Instant::now() + self.lease());
        self.pair_buddies();
        self.restart_block(block);
    }
}
