//! srun's options, and the variables that stand for them.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    None,
    Needed,
    /// Only after `=`, or joined to its letter.
    Optional,
}

/// Its name, its letter, and the variables that set it, the strongest first.
pub type Row = (&'static str, Option<u8>, Value, &'static [&'static str]);

/// `layout` reads the variables for tasks and nodes, which describe the allocation too.
#[rustfmt::skip]
pub const HONOURED: &[Row] = &[
    ("ntasks", Some(b'n'), Value::Needed, &[]),
    ("nodes", Some(b'N'), Value::Needed, &[]),
    ("ntasks-per-node", None, Value::Needed, &["SLURM_NTASKS_PER_NODE"]),
    ("nodelist", Some(b'w'), Value::Needed, &[]),
    ("nodefile", Some(b'F'), Value::Needed, &[]),
    ("exclude", Some(b'x'), Value::Needed, &[]),
    ("relative", Some(b'r'), Value::Needed, &[]),
    ("exact", None, Value::None, &["SLURM_EXACT"]),
    ("exclusive", None, Value::Optional, &["SLURM_EXCLUSIVE"]),
    ("overlap", None, Value::None, &["SLURM_OVERLAP"]),
    ("overcommit", Some(b'O'), Value::None, &["SLURM_OVERCOMMIT"]),
    ("cpus-per-task", Some(b'c'), Value::Needed, &["SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK"]),
    ("cpus-per-gpu", None, Value::Needed, &["SLURM_CPUS_PER_GPU"]),
    ("cpu-bind", None, Value::Needed, &["SLURM_CPU_BIND"]),
    ("distribution", Some(b'm'), Value::Needed, &["SLURM_DISTRIBUTION"]),
    ("hint", None, Value::Needed, &["SLURM_HINT"]),
    ("threads-per-core", None, Value::Needed, &["SLURM_THREADS_PER_CORE"]),
    ("ntasks-per-core", None, Value::Needed, &["SLURM_NTASKS_PER_CORE"]),
    ("ntasks-per-socket", None, Value::Needed, &["SLURM_NTASKS_PER_SOCKET"]),
    ("mem", None, Value::Needed, &[]),
    ("mem-per-cpu", None, Value::Needed, &[]),
    ("gpus", Some(b'G'), Value::Needed, &["SLURM_GPUS"]),
    ("gpus-per-node", None, Value::Needed, &["SLURM_GPUS_PER_NODE"]),
    ("gres", None, Value::Needed, &["SLURM_GRES", "SLURM_STEP_GRES"]),
    ("gpus-per-task", None, Value::Needed, &["SLURM_GPUS_PER_TASK"]),
    ("ntasks-per-gpu", None, Value::Needed, &["SLURM_NTASKS_PER_GPU"]),
    ("gpu-bind", None, Value::Needed, &["SLURM_GPU_BIND"]),
    ("tres-per-task", None, Value::Needed, &["SLURM_TRES_PER_TASK"]),
    ("tres-bind", None, Value::Needed, &["SLURM_TRES_BIND"]),
    ("label", Some(b'l'), Value::None, &["SLURM_LABELIO"]),
    ("unbuffered", Some(b'u'), Value::None, &["SLURM_UNBUFFEREDIO"]),
    ("output", Some(b'o'), Value::Needed, &["SRUN_OUTPUT", "SLURM_STDOUTMODE"]),
    ("error", Some(b'e'), Value::Needed, &["SRUN_ERROR", "SLURM_STDERRMODE"]),
    ("input", Some(b'i'), Value::Needed, &["SRUN_INPUT", "SLURM_STDINMODE"]),
    ("open-mode", None, Value::Needed, &["SLURM_OPEN_MODE"]),
    ("export", None, Value::Needed, &["SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV"]),
    ("chdir", Some(b'D'), Value::Needed, &["SLURM_WORKING_DIR", "SLURM_REMOTE_CWD"]),
    ("time", Some(b't'), Value::Needed, &["SLURM_TIMELIMIT"]),
    ("kill-on-bad-exit", Some(b'K'), Value::Optional, &["SLURM_KILL_BAD_EXIT"]),
    ("job-name", Some(b'J'), Value::Needed, &[]),
    ("quiet", Some(b'Q'), Value::None, &[]),
    ("help", Some(b'h'), Value::None, &[]),
];

/// What they ask for is so anyway, or changes nothing for the ranks. `refusals` has the values of which that is not true.
#[rustfmt::skip]
pub const NEEDLESS: &[Row] = &[
    ("mpi", None, Value::Needed, &[]),
    ("no-kill", Some(b'k'), Value::Optional, &["SLURM_NO_KILL"]),
    ("wait", Some(b'W'), Value::Needed, &["SLURM_WAIT"]),
    ("mem-bind", None, Value::Needed, &["SLURM_MEM_BIND"]),
    ("whole", None, Value::None, &[]),
    ("oversubscribe", Some(b's'), Value::None, &[]),
    ("account", Some(b'A'), Value::Needed, &[]),
    ("partition", Some(b'p'), Value::Needed, &[]),
    ("qos", Some(b'q'), Value::Needed, &[]),
    ("verbose", Some(b'v'), Value::None, &[]),
    ("disable-status", Some(b'X'), Value::None, &[]),
];

/// The rest of those in Slurm 26.05. With them an abbreviation means what it does for srun.
pub const REFUSED: &str = "accel-bind acctg-freq async autocomplete bb bbf bcast bcast-exclude begin cluster \
    cluster-constraint clusters comment compress consolidate-segments constraint container container-id container-type \
    context contiguous core-spec cores-per-socket cpu-freq deadline debugger-test delay-boot dependency epilog \
    external-launcher extra extra-node-info gpu-freq gpus-per-socket gres-flags het-group hold \
    ignore-signals immediate interactive jobid licenses mail-type mail-user mcs-label mem-per-gpu mem-update mincpus \
    msg-timeout multi-prog network nice no-allocate ntasks-per-tres oom-kill-step pack-group parsable prefer preserve-env \
    priority profile prolog propagate pty quit-on-interrupt reboot reservation resources resv-ports segment send-libs signal \
    slurmd-debug sockets-per-node spread-job spread-segments stepmgr switches task-epilog task-prolog test-only thread-spec \
    threads time-min tmp treewidth usage use-min-nodes version wait-for-children wckey x11";

/// Each would change a step, as the option that it stands for does. srun's other variables concern only the allocation,
/// or the accounting and the network of the agents' steps, which inherit them.
pub const REFUSED_VARIABLES: [(&str, &str); 19] = [
    ("SLURM_BCAST", "bcast"),
    ("SLURM_CONSTRAINT", "constraint"),
    ("SLURM_CPU_FREQ_REQ", "cpu-freq"),
    ("SLURM_EPILOG", "epilog"),
    ("SLURM_EXTERNAL_LAUNCHER", "external-launcher"),
    ("SLURM_GPU_FREQ", "gpu-freq"),
    ("SLURM_HOSTFILE", "distribution=arbitrary"),
    ("SLURM_IMMEDIATE", "immediate"),
    ("SLURM_NCORES_PER_SOCKET", "cores-per-socket"),
    ("SLURM_NSOCKETS_PER_NODE", "sockets-per-node"),
    ("SLURM_PROLOG", "prolog"),
    ("SLURM_RESV_PORTS", "resv-ports"),
    ("SLURM_SRUN_MULTI", "multi-prog"),
    ("SLURM_TASK_EPILOG", "task-epilog"),
    ("SLURM_TASK_PROLOG", "task-prolog"),
    ("SRUN_CONTAINER", "container"),
    ("SRUN_CONTAINER_ID", "container-id"),
    ("SRUN_CONTAINER_TYPE", "container-type"),
    ("SRUN_RUNTIME", "runtime"),
];

pub fn rows() -> impl Iterator<Item = &'static Row> {
    HONOURED.iter().chain(NEEDLESS)
}
