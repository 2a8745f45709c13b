//! Every option. The command line, the environment and the file are all read by this table.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subcommand {
    Run,
    Drill,
    Bench,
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
    /// `None` if all have it.
    only: Option<Subcommand>,
}

impl OptionInfo {
    pub fn applies_to(&self, subcommand: Subcommand) -> bool {
        self.only.is_none_or(|only| only == subcommand)
    }

    const fn sweeping(self) -> Self {
        Self { sweeps: true, ..self }
    }

    const fn only(self, subcommand: Subcommand) -> Self {
        Self { only: Some(subcommand), ..self }
    }
}

const fn option(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo { value: Some(value), ..switch(name, help) }
}

const fn switch(name: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo { name, short: None, value: None, help, sweeps: false, only: None }
}

pub static OPTIONS: &[OptionInfo] = &[
    OptionInfo { short: Some('n'), ..option("ranks", "N", "How many ranks to start") },
    option("kills", "K", "How many ranks to kill [default: 1]").only(Subcommand::Drill),
    option("seed", "S", "Chooses who is killed and where [default: random]").only(Subcommand::Drill),
    option("compare", "REGEX", "Compare only the lines that match").only(Subcommand::Drill),
    option("sizes", "SIZES", "Ping-pong sizes [default: 8,4KiB,64KiB,1MiB,16MiB]").only(Subcommand::Bench),
    option("samples", "N", "Timings of each mode [default: 31, or 5 of a program]").only(Subcommand::Bench),
    option("json", "FILE", "Also write the results as JSON").only(Subcommand::Bench),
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
    option("checkpoint-every", "auto|TIME|never", "When checkpoint_due says yes [default: auto]").sweeping(),
    option("mtbf", "TIME", "The job's mean time between failures, for auto [default: 24h]"),
    option("max-restarts", "N", "Restarts of a rank in a row without progress [default: 3]"),
    option("job-dir", "DIR", "Local storage for logs and checkpoints [default: a new temporary folder]"),
    switch("keep", "Keep the job's folder after success"),
    switch("keep-all", "Keep it, and trim nothing"),
    option("report", "FILE", "Write a report on the job as JSON"),
    option("config", "FILE", "Read options from a TOML file"),
];
