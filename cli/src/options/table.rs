//! Every option. The command line, the environment and the file are all read by this table.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subcommand {
    Run,
    Drill,
    Bench,
    Resume,
    /// Takes every option, and only shows it.
    Info,
}

#[derive(Debug)]
pub struct OptionInfo {
    pub name: &'static str,
    pub short: Option<char>,
    /// What its value looks like. `None` for a switch.
    pub value: Option<&'static str>,
    pub help: &'static str,
    /// Whether a list of values makes a benchmark try each.
    pub sweeps: bool,
    /// Whether it may be given several times.
    pub repeats: bool,
    /// `None` if all have it.
    pub only: Option<Subcommand>,
}

impl OptionInfo {
    pub fn applies_to(&self, subcommand: Subcommand) -> bool {
        subcommand == Subcommand::Info || self.only.is_none_or(|only| only == subcommand)
    }

    const fn sweeping(self) -> Self {
        Self { sweeps: true, ..self }
    }

    const fn repeating(self) -> Self {
        Self { repeats: true, ..self }
    }

    const fn only(self, subcommand: Subcommand) -> Self {
        Self { only: Some(subcommand), ..self }
    }
}

const fn option(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo { value: Some(value), ..switch(name, help) }
}

const fn switch(name: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo { name, short: None, value: None, help, sweeps: false, repeats: false, only: None }
}

pub static OPTIONS: &[OptionInfo] = &[
    OptionInfo { short: Some('n'), ..option("ranks", "N", "How many ranks to start") },
    option("kills", "K", "How many kills the seed chooses [default: 1, or 0 with --kill]")
        .only(Subcommand::Drill),
    option(
        "kill",
        "WHERE",
        "A kill: RANK:send|receive|transfer|checkpoint[:N], RANK:replay|finalize, or job",
    )
    .only(Subcommand::Drill)
    .repeating(),
    option("seed", "S", "Chooses who is killed and where [default: random]").only(Subcommand::Drill),
    option("seeds", "N|FIRST-LAST", "Drill with each of these seeds").only(Subcommand::Drill),
    option("compare", "REGEX", "Compare only the lines of output that match").only(Subcommand::Drill),
    option("file", "PATTERN", "Result files that must be written, and agree")
        .only(Subcommand::Drill)
        .repeating(),
    option("tolerance", "RELATIVE[,ABSOLUTE]", "How far numbers may differ [default: not at all]")
        .only(Subcommand::Drill),
    option("check", "COMMAND", "Judges the results in $EXPECTED and $FOUND").only(Subcommand::Drill),
    option("timeout", "TIME", "The limit for each run [default: none]").only(Subcommand::Drill),
    option("sizes", "SIZES", "Ping-pong sizes [default: 8,4KiB,64KiB,1MiB,16MiB]").only(Subcommand::Bench),
    option("samples", "N", "Timings of each mode [default: 31, or 5 of a program]").only(Subcommand::Bench),
    option("json", "FILE", "Also write the results as JSON").only(Subcommand::Bench),
    option("html", "FILE", "Also plot the results, in one web page").only(Subcommand::Bench),
    option("transport", "auto|shm|tcp|verbs|network", "How messages travel [default: auto]").sweeping(),
    option(
        "log",
        "buffered|direct|off",
        "Log to memory, or to disk before a send completes [default: buffered]",
    )
    .sweeping(),
    option("pipeline", "on|off", "Move fragments while later ones are logged [default: on]"),
    option("fragment-size", "SIZE|max", "Where large messages are cut; max turns the pipeline off")
        .sweeping(),
    option("pipeline-depth", "N", "The most fragments in flight to one rank").sweeping(),
    option("eager-limit", "SIZE", "The largest message that travels with its envelope").sweeping(),
    option("early-completion", "on|off", "Complete a send once it is logged [default: on]").sweeping(),
    option("rdma-source", "log|user", "What RDMA reads: the log, or the program's buffer [default: log]")
        .sweeping(),
    option("rdma-fast-path", "auto|on|off", "Write small messages into a polled ring [default: auto]")
        .sweeping(),
    option("rdma-connect", "auto|verbs|cm", "Connect directly, or through librdmacm [default: auto]")
        .sweeping(),
    option("rdma-device", "NAME", "The RDMA device [default: the first with an active port]"),
    option("rdma-port", "N", "Its port [default: the first that is active]"),
    option("rdma-gid-index", "N", "The port's address [default: a routable RoCE v2 one]"),
    option("log-memory", "SIZE", "Memory for each rank's logs [default: 256MiB, or less to fit]").sweeping(),
    option("log-disk", "SIZE", "Disk for each rank's log [default: an equal share of half the free disk]"),
    option("on-log-full", "stop|unprotected", "What to do when both budgets are used up [default: stop]"),
    option(
        "on-divergence",
        "rollback|stop|ignore",
        "If a restarted rank does something else [default: rollback]",
    ),
    option("checkpoint-every", "auto|TIME|never", "When checkpoint_due says yes [default: auto]").sweeping(),
    option("mtbf", "TIME", "The job's mean time between failures, for auto [default: 24h]"),
    option("max-restarts", "N", "Restarts of a rank in a row without progress [default: 3]"),
    option("snapshots", "on|off", "Fork copies of ranks that take no checkpoints [default: on]"),
    option("snapshot-memory", "SIZE", "Take no snapshot of a larger rank [default: what the node has free]"),
    option("unrecorded", "DIR", "Neither record nor replay calls on paths in this folder").repeating(),
    option(
        "hang-timeout",
        "off|TIME",
        "Kill and recover a rank that is waited on for this long [default: off]",
    ),
    option("hosts", "A,B:4,N[01-04]", "The nodes [default: Slurm's allocation, or this machine]"),
    option("hostfile", "FILE", "The same from a file"),
    option("ppn", "N", "Ranks on each node [default: its slots, or an even share]"),
    option(
        "bind-to",
        "none|hwthread|core|numa|socket",
        "Keep each rank on its own processors [default: none]",
    ),
    switch("prepend-rank", "Begin each line of output with its rank"),
    option("spares", "N", "Hold the last so many nodes in reserve [default: 0]"),
    option("launcher", "auto|slurm|ssh", "How agents are started on the nodes [default: auto]"),
    option("ssh-command", "COMMAND", "Use this in place of ssh"),
    option("interface", "NAME", "The network interface [default: the one that leads to the other nodes]"),
    option("lease", "TIME", "A node that is silent for this long is replaced [default: 5s]"),
    option("shared-dir", "DIR", "Copy recovery lines here too, for resume on other nodes"),
    option("stop-signal", "SIGNAL", "On this signal, seal a recovery line and exit 75"),
    option("stop-timeout", "TIME", "How long that waits for the ranks' checkpoints [default: 20s]"),
    option("resume-command", "COMMAND", "What a job that has no recovery line goes on with"),
    switch("allow-changed-program", "Resume even if the program's file has changed").only(Subcommand::Resume),
    switch("quiet", "Do not say what the job is protected against"),
    option("job-dir", "DIR", "Local storage for logs and checkpoints [default: a new temporary folder]"),
    switch("keep", "Keep the job's folder after success"),
    switch("keep-all", "Keep it, and trim nothing"),
    option("report", "FILE", "Write a report on the job as JSON"),
    option("config", "FILE", "Read options from a TOML file"),
];
