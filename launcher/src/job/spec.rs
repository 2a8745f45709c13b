//! What a job runs with, and how that is put to its coordinator and its agents.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crossbeam_channel::Receiver;
use dalsegno_agent::{AgentConfig, EarlyClocks, LogConfig, Program, trace_to};
use dalsegno_core::Algorithms;
use dalsegno_logging::Storage;
use dalsegno_os::Secret;
use dalsegno_recovery::coordinator::{Config, Drill, Interval, Nodes};
use dalsegno_recovery::protocol::Assignment;
use rustix::process::Signal;

use super::disruption::Disruption;
use super::folder::Folders;
use super::input::Input;
use super::outputs::{OutputSink, Outputs};
use crate::cluster::{Launcher, Reception, signal_step, slurm};
use crate::console::say;
use crate::failure::{Failure, Result};
use crate::settings::{OnDivergence, OnLogFull, Settings};
use crate::signals;

/// Variables that describe a machine or a login, and so are not taken to other nodes.
const OF_THIS_MACHINE: [&str; 7] = ["HOSTNAME", "SSH_", "DISPLAY", "XDG_", "DBUS_", "SLURM", "KRB5CCNAME"];

pub struct JobSpec {
    pub settings: Settings,
    pub program: Program,
    pub input: Input,
    pub output: Arc<dyn OutputSink>,
}

pub(super) struct Setup {
    pub settings: Settings,
    pub program: Program,
    pub working_dir: PathBuf,
    pub input: Input,
    pub outputs: Arc<Outputs>,
    pub reception: Option<Reception>,
    pub signals: Receiver<Signal>,
    pub disk_meter: Arc<AtomicU64>,
    pub tells_protection: bool,
    pub disruption: Option<Disruption>,
}

impl Setup {
    pub fn new(JobSpec { settings, program, input, output }: JobSpec, working_dir: PathBuf) -> Result<Self> {
        if let Some(filter) = &settings.trace {
            trace_to(filter, |line| say(line))
                .map_err(|cause| Failure::usage(format!("--trace {filter}: {cause}")))?;
        }
        let signals = signals::subscribe(settings.stop_signal)?;
        signal_step::start(&settings.cluster);
        Ok(Self {
            outputs: Outputs::new(settings.ranks, output, settings.on_divergence),
            reception: settings.cluster.remote.as_ref().map(Reception::open).transpose()?,
            signals,
            disk_meter: Arc::default(),
            tells_protection: false,
            disruption: None,
            settings,
            program,
            working_dir,
            input,
        })
    }

    pub fn coordinator_config(&self, drill: Drill) -> Config {
        let (settings, remote) = (&self.settings, self.settings.cluster.remote.as_ref());
        Config {
            blocks: settings.cluster.blocks.clone(),
            nodes: remote.map(|remote| Nodes { hosts: remote.hosts.clone(), lease: remote.lease }),
            is_logged: settings.log.is_some(),
            sends_await_disk: matches!(settings.log, Some((Storage::Direct, _))),
            has_shared_dir: settings.shared_dir.is_some(),
            has_resume_command: settings.resume_command.is_some(),
            allows_changed_files: settings.allows_changed_files,
            keeps_folder: settings.keep,
            stops_on_divergence: settings.on_divergence == OnDivergence::Stop,
            may_go_unprotected: settings.on_log_full == OnLogFull::Unprotected,
            max_restarts: settings.max_restarts,
            waits_after_bad_exit: settings.waits_after_bad_exit,
            kill_wait: settings.kill_wait,
            checkpoint_every: settings.checkpoint_every,
            takes_snapshots: settings.log.is_some() && settings.snapshot_memory.is_some(),
            hang_timeout: settings.hang_timeout,
            stop_signal: settings.stop_signal.map(Signal::as_raw),
            stop_timeout: settings.stop_timeout,
            grace: settings.grace,
            drill,
        }
    }

    /// `early_clocks` has an entry for each of the job's ranks.
    pub fn agent_config(
        &self,
        Assignment { id, source, incarnations, restarts, is_crowded, generation, files }: Assignment,
        folders: Option<&Folders>,
        secret: Secret,
        early_clocks: &[EarlyClocks],
    ) -> AgentConfig {
        let settings = &self.settings;
        let ranks = settings.cluster.blocks.ranks(id.block);
        let log = settings.log.zip(folders).map(|((storage, geometry), folders)| LogConfig {
            storage,
            geometry,
            disk_budget: settings.log_disk,
            job_dir: folders.local.clone(),
            shared_dir: folders.shared.clone(),
            undo_folder: folders.undo.path.clone(),
            may_go_unprotected: settings.on_log_full == OnLogFull::Unprotected,
            checkpoints_fall_due: settings.checkpoint_every != Interval::Never,
            keep_all: settings.keep_all,
            snapshot_memory: settings.snapshot_memory,
            unrecorded: settings.unrecorded.clone(),
            code_may_differ: settings.allows_changed_program,
            early_clocks: ranks
                .map(|rank| early_clocks.get(rank.index()).cloned().unwrap_or_default())
                .collect(),
        });
        AgentConfig {
            blocks: settings.cluster.blocks.clone(),
            id,
            secret,
            program: self.program_for_nodes(),
            working_dir: self.working_dir.clone(),
            readers: settings.readers,
            binding: settings.bind_to.clone(),
            gpus: settings.bind_gpus.clone(),
            only_variables: settings.only_variables.clone(),
            is_under_slurm: slurm::is_allocated(),
            memory: settings.route.memory,
            network: settings.route.network.clone(),
            early_completion: settings.early_completion,
            algorithms: folders.map_or(Algorithms::FewestPeers, |folders| folders.description.algorithms),
            ignores_payloads: settings.on_divergence == OnDivergence::Ignore,
            is_crowded,
            patience: settings.cluster.remote.as_ref().map_or(Duration::ZERO, |remote| 2 * remote.lease),
            log,
            source,
            incarnations,
            restarts,
            has_other_nodes: settings.cluster.remote.is_some(),
            dies_abruptly: id.instance == 0
                && matches!(self.disruption, Some(Disruption::NodeLoss { node, .. }) if node == id.block),
            generation,
            files,
            trace: settings.trace.clone(),
        }
    }

    /// ssh, unlike srun, does not take the environment along.
    fn program_for_nodes(&self) -> Program {
        let by_ssh =
            self.settings.cluster.remote.as_ref().is_some_and(|remote| remote.launcher != Launcher::Slurm);
        let travels = |(name, _): &(OsString, OsString)| {
            by_ssh
                && self
                    .settings
                    .only_variables
                    .as_ref()
                    .is_none_or(|only| only.iter().any(|its| name == &its[..]))
                && !OF_THIS_MACHINE.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        let slurms =
            if slurm::is_allocated() { slurm::variables(&self.settings.cluster) } else { Vec::new() };
        let environment =
            std::env::vars_os().filter(travels).chain(slurms).chain(self.program.environment.iter().cloned());
        Program { environment: environment.collect(), ..self.program.clone() }
    }
}
