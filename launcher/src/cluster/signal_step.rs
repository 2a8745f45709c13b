//! A step that only listens for Slurm's signals. Where Slurm tracks processes by cgroups, by default it signals the batch script and
//! each step's own tasks, and none of their children. So neither this command nor a rank would hear of `scancel`, a time limit
//! or `sbatch --signal`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::Once;
use std::time::Duration;

use dalsegno_os::{family, rare_signals};
use dalsegno_recovery::signal::{ENDING, KILL, PASSED_ON};
use rustix::process::Signal;

use super::{Cluster, Launcher, slurm};
use crate::console::say;
use crate::signals::{self, Source};

const NAME: &str = "dalsegno-signals";
/// They are not passed on, and must not end the step.
const DROPPED: &str = "XFSZ PIPE SEGV BUS ILL FPE TRAP SYS TTIN TTOU";
const WAKING: Duration = Duration::from_millis(500);

/// One serves all the jobs of this process.
pub(crate) fn start(cluster: &Cluster) {
    static STARTED: Once = Once::new();
    // Each of a step's many separate runs would start one.
    let is_a_task = slurm::is_in_a_step() && std::env::var_os("SLURM_PTY_PORT").is_none();
    let of_an_agent = cluster.remote.iter().find(|remote| remote.launcher == Launcher::Slurm);
    let node = slurm::own_node().or(of_an_agent.map(|remote| remote.hosts[0].clone()));
    if let Some(node) = node.filter(|_| slurm::is_allocated() && !is_a_task) {
        STARTED.call_once(|| {
            listen(&node, cluster.remote.is_none()).unwrap_or_else(|cause| {
                say(format_args!(
                    "Slurm's signals may not reach the ranks, as srun cannot be started: {cause}"
                ))
            })
        });
    }
}

/// The step prints each signal's number, and ends with its input, and so with this process.
fn listen(node: &str, is_the_only_step: bool) -> io::Result<()> {
    let wanted = ENDING.into_iter().chain(PASSED_ON).chain(rare_signals::all());
    let traps: String =
        wanted.map(|signal| format!("trap 'came=${{came:-1}}; echo {signal}' {signal}; ")).collect();
    // A shell runs waiting traps by their numbers, and a SIGTSTP that came after its SIGCONT would hold the job for good.
    let [stop, go_on] = [Signal::TSTP, Signal::CONT].map(Signal::as_raw);
    let pauses = format!(
        r#"trap 'came=on; echo {go_on}' {go_on}; trap '[ "$came" = on ] || echo {stop}; came=1' {stop}; "#
    );
    let script =
        format!(r#"came=; trap '' {DROPPED}; {pauses}{traps}while read -r _ || [ "$came" ]; do came=; done"#);
    let mut command = Command::new(slurm::SRUN[0]);
    command.args(&slurm::SRUN[1..]).args(["--gres=none", "--nodelist", node, "--job-name", NAME]);
    command.env_remove("SLURM_MEM_PER_GPU");
    slurm::keep_from(command.args(["/bin/sh", "-c", &script, NAME]));
    // In a group of its own, it gets no Ctrl-C to pass back.
    let mut step = command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let input = step.stdin.take();
    std::thread::Builder::new().name("signal step input".into()).spawn(|| input.map(keep_waking))?;
    let hand_on = move || {
        let lines = step
            .stdout
            .take()
            .into_iter()
            .flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
        let heard = lines.filter_map(|line| line.parse().ok());
        heard.for_each(|signal| signals::hand_on(signal, Source::Step));
        signals::release();
        // SIGKILL is how Slurm ends a job's steps.
        let status = step.wait().ok().and_then(|status| status.code());
        if status == Some(128 + KILL) && is_the_only_step {
            say("Slurm has killed the job's steps");
            family::exit_at_once(128 + KILL);
        } else if let Some(signal) =
            status.map(|code| code - 128).filter(|&signal| (1..=64).contains(&signal) && signal != KILL)
        {
            say(format_args!("Slurm's signals may not reach the ranks, as {NAME} died of signal {signal}"));
        }
    };
    std::thread::Builder::new().name("signal step".into()).spawn(hand_on).map(drop)
}

/// A shell leaves a signal waiting that comes just as it begins to read, as a SIGTERM may that follows Slurm's SIGCONT.
fn keep_waking(mut input: ChildStdin) {
    while input.write_all(b"\n").is_ok() {
        std::thread::sleep(WAKING);
    }
}
