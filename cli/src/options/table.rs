//! Every option: its type, its default, its spelling and its help.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use dalsegno_agent::{Binding, GpuBinding, Readers};
use dalsegno_core::Rank;
use dalsegno_launcher::settings::{OnDivergence, OnLogFull};
use dalsegno_logging::{MIN_LOG_MEMORY, Storage};
use dalsegno_recovery::coordinator::Interval;
use dalsegno_transports::FragmentSize;
use dalsegno_transports::verbs::Connect;
use regex::bytes::Regex;
use rustix::process::Signal;

use super::choices::*;
use super::drill::{Seeds, Tolerance, file_pattern, line_pattern};
use super::error::ValueError;
use super::hosts::{self, Host};
use super::kills::{self, Kill};
use super::option_info::{OptionInfo, Subcommand, flag, option};
use super::readers::{command, each, folders, optional, or, verbatim};
use super::suggest::suggest;
use super::units::{
    self, choice, interval, name, number, rank_count, signal, size, size_or_max, size_within, switch, time,
    time_or_off, words,
};

/// A row is `Key => field: Type = reader, description;`. A reader may use the fields above it.
macro_rules! options {
    ($($(#[$attribute:meta])* $key:ident => $field:ident: $type:ty = $read:expr, $info:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Key {
            $($key,)*
        }

        /// A default that depends on the command or the machine is still `None` here.
        #[derive(Clone, Debug)]
        pub struct Options {
            $($(#[$attribute])* pub $field: $type,)*
            /// The texts that `resume` parses again.
            pub stored: Vec<(String, OsString)>,
        }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$key,)*];

            pub fn info(self) -> OptionInfo {
                match self {
                    $(Self::$key => $info,)*
                }
            }
        }

        impl Options {
            pub(super) fn read<'a>(
                text_of: impl Fn(Key) -> Option<&'a OsStr>,
                stored: Vec<(String, OsString)>,
            ) -> Result<Self, (Key, ValueError)> {
                $(let $field: $type = $read(text_of(Key::$key)).map_err(|why| (Key::$key, why))?;)*
                Ok(Self { $($field,)* stored })
            }
        }
    };
}

options! {
    Ranks => ranks: Option<u32> = optional(rank_count),
        option("ranks", "N", "How many ranks to start").short('n');
    Kills => kills: Option<u64> = optional(number(0..=1_000_000)),
        option("kills", "K", "How many kills the seed chooses [default: 1, or 0 with --kill]")
            .only(Subcommand::Drill);
    Kill => kill: Vec<Vec<Kill>> = each(|text| kills::parse(text, ranks.unwrap_or(u32::MAX))),
        option("kill", "WHERE", "A kill: RANK:send|receive|transfer|checkpoint[:N], RANK:replay|finalize, node[:N], job or stop")
            .only(Subcommand::Drill).repeating();
    Seed => seed: Option<u64> = optional(number(0..=u64::MAX)),
        option("seed", "S", "Chooses who is killed and where [default: random]").only(Subcommand::Drill);
    Seeds => seeds: Option<Seeds> = optional(Seeds::parse),
        option("seeds", "N|FIRST-LAST", "Drill with each of these seeds").only(Subcommand::Drill);
    Compare => compare: Option<Regex> = optional(line_pattern),
        option("compare", "REGEX", "Compare only the lines of output that match").only(Subcommand::Drill);
    MayVary => may_vary: Option<Regex> = optional(line_pattern),
        option("may-vary", "REGEX", "In lines that match, leave out whatever varies between undisturbed runs")
            .only(Subcommand::Drill);
    File => file: Vec<String> = each(file_pattern),
        option("file", "PATTERN", "Result files that must be written, and agree")
            .only(Subcommand::Drill).repeating();
    Tolerance => tolerance: Option<Tolerance> = optional(Tolerance::parse),
        option("tolerance", "RELATIVE[,ABSOLUTE]", "How far numbers may differ [default: not at all]")
            .only(Subcommand::Drill);
    Check => check: Option<OsString> = command,
        option("check", "COMMAND", "Judges the results in $EXPECTED and $FOUND").only(Subcommand::Drill);
    Timeout => timeout: Option<Duration> = optional(time),
        option("timeout", "TIME", "The limit for each run [default: none]").only(Subcommand::Drill);
    Sizes => sizes: Vec<usize> = or(vec![8, 4 << 10, 64 << 10, 1 << 20, 16 << 20], units::sizes),
        option("sizes", "SIZES", "Ping-pong sizes [default: 8,4KiB,64KiB,1MiB,16MiB]")
            .only(Subcommand::Bench);
    Samples => samples: Option<u32> = optional(number(1..=100_000)),
        option("samples", "N", "Timings of each mode [default: 31, or 5 of a program]")
            .only(Subcommand::Bench);
    Json => json: Option<PathBuf> = verbatim,
        option("json", "FILE", "Also write the results as JSON").only(Subcommand::Bench);
    Html => html: Option<PathBuf> = verbatim,
        option("html", "FILE", "Also plot the results, in one web page").only(Subcommand::Bench);
    Transport => transport: Transport = or(Transport::Auto, choice(TRANSPORTS)),
        option("transport", "auto|shm|tcp|verbs|network", "How messages travel [default: auto]").sweeping();
    Log => log: Option<Storage> = or(Some(Storage::Buffered), choice(STORAGES)),
        option("log", "buffered|direct|off", "Log to memory, or to disk before a send completes [default: buffered]")
            .sweeping();
    Pipeline => pipeline: Option<bool> = optional(switch),
        option("pipeline", "on|off", "Move fragments while later ones are logged [default: on]");
    FragmentSize => fragment_size: Option<FragmentSize> = optional(size_or_max),
        option("fragment-size", "SIZE|max", "Where large messages are cut; max turns the pipeline off")
            .sweeping();
    PipelineDepth => pipeline_depth: Option<u32> = optional(number(1..=65536)),
        option("pipeline-depth", "N", "The most fragments in flight to one rank").sweeping();
    EagerLimit => eager_limit: Option<usize> = optional(size_within(0..=32 << 20)),
        option("eager-limit", "SIZE", "The largest message that travels with its envelope").sweeping();
    EarlyCompletion => early_completion: bool = or(true, switch),
        option("early-completion", "on|off", "Complete a send once it is logged [default: on]").sweeping();
    RdmaSource => rdma_source: RdmaSource = or(RdmaSource::Log, choice(RDMA_SOURCES)),
        option("rdma-source", "log|user", "What RDMA reads: the log, or the program's buffer [default: log]")
            .sweeping();
    RdmaFastPath => rdma_fast_path: Option<bool> = or(None, choice(AUTO_ON_OFF)),
        option("rdma-fast-path", "auto|on|off", "Write small messages into a polled ring [default: auto]")
            .sweeping();
    RdmaConnect => rdma_connect: Option<Connect> = or(None, choice(CONNECTS)),
        option("rdma-connect", "auto|verbs|cm", "Connect directly, or through librdmacm [default: auto]")
            .sweeping();
    RdmaDevice => rdma_device: Option<String> = optional(name),
        option("rdma-device", "NAME", "The RDMA device [default: the fastest that reaches most nodes]");
    RdmaPort => rdma_port: Option<u8> = optional(number(1..=255)),
        option("rdma-port", "N", "Its port [default: chosen likewise]");
    RdmaGidIndex => rdma_gid_index: Option<u8> = optional(number(0..=255)),
        option("rdma-gid-index", "N", "The port's address [default: a routable RoCE v2 one]");
    RdmaPartition => rdma_partition: Option<u16> = optional(units::partition_key),
        option("rdma-partition", "KEY", "Its partition, such as 0x8001 [default: the first with full membership]");
    RdmaServiceLevel => rdma_service_level: u8 = or(0, number(0..=15)),
        option("rdma-service-level", "N", "The packets' service level [default: 0]");
    RdmaTrafficClass => rdma_traffic_class: Option<u8> = optional(number(0..=255)),
        option("rdma-traffic-class", "N", "Their traffic class [default: 106 on RoCE v2, or else 0]");
    RdmaPaging => rdma_paging: bool = or(true, switch),
        option("rdma-paging", "on|off", "Use on-demand paging where the device has it [default: on]").sweeping();
    LogMemory => log_memory: Option<usize> = optional(size_within(MIN_LOG_MEMORY..=1 << 40)),
        option("log-memory", "SIZE", "Memory for each rank's logs [default: 256MiB, or less to fit]")
            .sweeping();
    LogDisk => log_disk: Option<usize> = optional(size),
        option("log-disk", "SIZE", "Disk for each rank's log [default: an equal share of half the free disk]");
    OnLogFull => on_log_full: OnLogFull = or(OnLogFull::Stop, choice(WHEN_FULL)),
        option("on-log-full", "stop|unprotected", "What to do when both budgets are used up [default: stop]");
    OnDivergence => on_divergence: OnDivergence = or(OnDivergence::Rollback, choice(WHEN_DIVERGED)),
        option("on-divergence", "rollback|stop|ignore", "If a restarted rank does something else [default: rollback]");
    OnBadExit => waits_after_bad_exit: bool = or(false, choice(AFTER_BAD_EXIT)),
        option("on-bad-exit", "stop|wait", "What the others do if a rank fails before any has called MPI [default: stop]");
    KillWait => kill_wait: Option<Duration> = or(None, time_or_off),
        option("kill-wait", "off|TIME", "If a rank's failure ends the job, send SIGTERM and wait so long [default: off]");
    CheckpointEvery => checkpoint_every: Option<Interval> = or(None, interval),
        option("checkpoint-every", "auto|TIME|never", "When checkpoint_due says yes [default: auto]")
            .sweeping();
    Mtbf => mtbf: Duration = or(Duration::from_secs(24 * 3600), time),
        option("mtbf", "TIME", "The job's mean time between failures, for auto [default: 24h]");
    MaxRestarts => max_restarts: u32 = or(3, number(0..=u32::MAX)),
        option("max-restarts", "N", "Restarts of a rank in a row without progress [default: 3]");
    Snapshots => snapshots: bool = or(true, switch),
        option("snapshots", "on|off", "Store images of ranks that take no checkpoints [default: on]");
    SnapshotMemory => snapshot_memory: usize = or(64 << 20, size),
        option("snapshot-memory", "SIZE", "A larger snapshot goes straight to disk [default: 64MiB]");
    Unrecorded => unrecorded: Vec<PathBuf> = folders,
        option("unrecorded", "DIR", "Neither record nor replay calls on paths in this folder").repeating();
    HangTimeout => hang_timeout: Option<Duration> = or(None, time_or_off),
        option("hang-timeout", "off|TIME", "Kill and recover a rank that is waited on for this long [default: off]");
    Hosts => hosts: Option<Vec<Host>> = optional(|text| Ok(hosts::parse_list(text)?)),
        option("hosts", "A,B:4,N[01-04]", "The nodes [default: Slurm's allocation, or this machine]");
    Hostfile => hostfile: Option<PathBuf> = verbatim,
        option("hostfile", "FILE", "The same from a file");
    Ppn => ppn: Option<u32> = optional(number(1..=u32::MAX)),
        option("ppn", "N", "Ranks on each node [default: its slots, or an even share]");
    BindTo => bind_to: Option<Binding> = or(None, super::binding::parse),
        option("bind-to", "none|hwthread[:N]|core[:N]|numa|socket", "Keep each rank on its own processors [default: none]");
    BindGpus => bind_gpus: Option<GpuBinding> = or(None, super::binding::parse_gpus),
        option("bind-gpus", "none|each:N|shared:N|pooled:N|hidden", "Give each rank N of its node's GPUs, or N ranks one [default: none]");
    StepMemory => step_memory: Option<usize> = optional(size),
        option("step-memory", "SIZE", "Have Slurm limit a node's ranks to this, beside their logs [default: the job's]");
    PrependRank => prepend_rank: bool = or(false, switch),
        flag("prepend-rank", "Begin each line of output with its rank");
    Label => label: bool = or(false, switch),
        flag("label", "The same in the form that srun has");
    Input => input: Option<PathBuf> = verbatim,
        option("input", "FILE", "Take standard input from this file, which resume opens again");
    InputTo => input_to: Readers = or(Readers::One(Rank(0)), units::readers),
        option("input-to", "RANK|all", "Who gets standard input; all gives each rank a copy [default: 0]");
    Output => output: Option<OsString> = verbatim,
        option("output", "PATTERN", "Write the ranks' output to files, named as for srun");
    Error => error: Option<OsString> = verbatim,
        option("error", "PATTERN", "The same for their standard error [default: with --output]");
    OpenMode => appends: bool = or(false, choice(OPEN_MODES)),
        option("open-mode", "truncate|append", "What becomes of those files if they exist [default: truncate]");
    OnlyVariables => only_variables: Option<Vec<String>> = optional(|text| Ok(text.split(',').map(Into::into).collect())),
        option("only-variables", "NAMES", "Give the ranks only these of the environment, and Slurm's [default: all]");
    Spares => spares: u32 = or(0, number(0..=u32::MAX)),
        option("spares", "N", "Hold the last so many nodes in reserve [default: 0]");
    Launcher => launcher: Starter = or(Starter::Auto, choice(STARTERS)),
        option("launcher", "auto|slurm|ssh", "How agents are started on the nodes [default: auto]");
    SshCommand => ssh_command: Vec<String> = or(Vec::new(), words),
        option("ssh-command", "COMMAND", "Use this in place of ssh");
    Interface => interface: Option<String> = optional(name),
        option("interface", "NAME", "The network interface [default: the one that leads to the other nodes]");
    Lease => lease: Duration = or(Duration::from_secs(5), time),
        option("lease", "TIME", "A node that is silent for this long is replaced [default: 5s]");
    SharedDir => shared_dir: Option<PathBuf> = verbatim,
        option("shared-dir", "DIR", "Copy recovery lines here too, for resume on other nodes");
    StopSignal => stop_signal: Option<Signal> = optional(signal),
        option("stop-signal", "SIGNAL", "On this signal, seal a recovery line and exit 75");
    StopTimeout => stop_timeout: Duration = or(Duration::from_secs(20), time),
        option("stop-timeout", "TIME", "How long that waits for the ranks' checkpoints [default: 20s]");
    Grace => grace: Option<Duration> = or(None, time_or_off),
        option("grace", "off|TIME", "How long ranks have to end after SIGTERM, SIGINT or SIGHUP [default: off]");
    ResumeCommand => resume_command: Option<OsString> = verbatim,
        option("resume-command", "COMMAND", "What a job that has no recovery line goes on with");
    AllowChangedProgram => allow_changed_program: bool = or(false, switch),
        flag("allow-changed-program", "Resume even if the program's file has changed")
            .only(Subcommand::Resume);
    AllowChangedFiles => allow_changed_files: bool = or(false, switch),
        flag("allow-changed-files", "Resume even if some files cannot be put back, and leave those as they are")
            .only(Subcommand::Resume);
    Quiet => quiet: bool = or(false, switch),
        flag("quiet", "Do not say what the job is protected against");
    Trace => trace: Option<String> = optional(name),
        option("trace", "FILTER", "Trace decisions on standard error, as in debug or dalsegno_recovery=trace");
    JobDir => job_dir: Option<PathBuf> = verbatim,
        option("job-dir", "DIR", "Local storage for logs and checkpoints [default: a new temporary folder]");
    Keep => keep: bool = or(false, switch),
        flag("keep", "Keep the job's folder after success");
    KeepAll => keep_all: bool = or(false, switch),
        flag("keep-all", "Keep it, and trim nothing");
    Report => report: Option<PathBuf> = verbatim,
        option("report", "FILE", "Write a report on the job as JSON");
    #[expect(dead_code, reason = "the file is read before the options are parsed")]
    Config => config: Option<PathBuf> = verbatim,
        option("config", "FILE", "Read options from a TOML file");
}

impl Key {
    pub fn name(self) -> &'static str {
        self.info().name
    }

    /// An underscore counts as a dash.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.replace('_', "-");
        Self::ALL.iter().copied().find(|key| key.name() == name)
    }

    /// Ends a complaint about a name that is no option's.
    pub(super) fn hint(wrong: &str, spell: impl Fn(&str) -> String) -> String {
        suggest(&wrong.replace('_', "-"), Self::ALL.iter().map(|key| key.name()), spell)
    }

    pub fn of(subcommand: Subcommand) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |key| key.info().applies_to(subcommand))
    }
}
