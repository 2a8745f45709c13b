//! Starting an agent: as a child, or on another node through srun or ssh.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use dalsegno_recovery::codec;

use super::invitation::{HERE, INVITED, version};
use super::slurm::{self, SRUN};
use super::{Launcher, Reception, Remote, is_this_machine};
use crate::signals::ending_signal;

const SSH: [&str; 6] = ["ssh", "-T", "-x", "-oBatchMode=yes", "-oConnectTimeout=5", "-oLogLevel=ERROR"];
const SSH_LIMIT: Duration = Duration::from_secs(20);
const SRUN_LIMIT: Duration = Duration::from_secs(60);
const COMPLAINT_KEPT: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot find my own file: {0}")]
    OwnFile(io::Error),
    #[error("cannot start the agent: {0}")]
    Here(io::Error),
    #[error("cannot start an agent on {0}: {1}")]
    OnHost(String, NoAgent),
}

/// What became of the command that was to start an agent on another node.
#[derive(Debug, thiserror::Error)]
pub enum NoAgent {
    #[error("{}: {}", .0.display(), .1)]
    Unstarted(OsString, io::Error),
    /// With the start of its standard error.
    #[error("{0}")]
    Complained(String),
    #[error("it ended with {0}; is the same version of Dalsegno there?")]
    Ended(ExitStatus),
    #[error("it did not answer within {} s", .0.as_secs())]
    Silent(Duration),
}

pub struct Started {
    pub link: OwnedFd,
    /// `None` for a child, whose end the kernel reports.
    pub lease: Option<(TcpStream, Duration)>,
    pub child: Child,
}

/// The agent has its own process group, so that it outlives a kill of the coordinator's and cleans up.
pub fn start_here() -> Result<Started, StartError> {
    let failed = StartError::Here;
    let (ours, theirs) = UnixStream::pair().map_err(failed)?;
    // A long job may outlast its installation.
    let mut command =
        Command::new(own_file().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into()));
    command
        .arg0("dalsegno")
        .args(["agent", &version(), HERE])
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null());
    Ok(Started { link: ours.into(), lease: None, child: command.process_group(0).spawn().map_err(failed)? })
}

/// The starting command is tied to the calling thread. The wait ends early if it is `given_up`.
pub fn start_on(
    host: &str,
    reception: &Reception,
    given_up: impl Fn() -> bool,
) -> Result<Started, StartError> {
    let agent = [own_file()?.into(), "agent".into(), version().into(), INVITED.into()];
    let (mut command, limit) = command(host, &reception.remote, agent.into());
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    dalsegno_os::process::tie_to_this_thread(&mut command);
    let failed = |why| StartError::OnHost(host.into(), why);
    let mut child =
        command.spawn().map_err(|cause| failed(NoAgent::Unstarted(command.get_program().into(), cause)))?;
    let (invitation, calls) = reception.invite();
    // A starter that does not take it has ended, and says why.
    child.stdin.take().inspect(|input| _ = codec::write_to(&invitation, input));
    let (complain, complaint) = crossbeam_channel::bounded(1);
    if let Some(mut errors) = child.stderr.take() {
        std::thread::spawn(move || {
            let mut text = Vec::new();
            let _ = (&mut errors).take(COMPLAINT_KEPT).read_to_end(&mut text);
            let _ = complain
                .send(String::from_utf8_lossy(&text).split_whitespace().collect::<Vec<_>>().join(" "));
            io::copy(&mut errors, &mut io::sink())
        });
    }
    let (began, mut streams) = (Instant::now(), Vec::new());
    while streams.len() < 2 && began.elapsed() < limit && !given_up() && matches!(child.try_wait(), Ok(None))
    {
        streams.extend(calls.recv_timeout(Duration::from_millis(20)));
    }
    streams.retain(|stream| stream.set_nonblocking(false).and_then(|()| stream.set_nodelay(true)).is_ok());
    match <[TcpStream; 2]>::try_from(streams) {
        Ok([link, lease]) => {
            Ok(Started { link: link.into(), lease: Some((lease, reception.remote.lease)), child })
        }
        Err(streams) => {
            streams.iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
            let ended = child.try_wait().ok().flatten().map(NoAgent::Ended);
            let _ = child.kill().and_then(|()| child.wait());
            let said = complaint.recv_timeout(Duration::from_secs(1)).ok().filter(|said| !said.is_empty());
            Err(failed(said.map(NoAgent::Complained).or(ended).unwrap_or(NoAgent::Silent(limit))))
        }
    }
}

/// Has a host remove an ended job's folder. It may have none, and one that stays only takes space.
pub fn clean_on(host: &str, remote: &Remote, folder: &Path) {
    let Ok(own) = own_file() else { return };
    let (mut command, limit) = command(host, remote, vec![own.into(), "clean".into(), folder.into()]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    dalsegno_os::process::tie_to_this_thread(&mut command);
    let (Ok(mut child), began) = (command.spawn(), Instant::now()) else { return };
    while matches!(child.try_wait(), Ok(None)) && began.elapsed() < limit && ending_signal().is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = child.kill().and_then(|()| child.wait());
}

/// What runs `argv` on the host, and how long that may take to start.
fn command(host: &str, remote: &Remote, argv: Vec<OsString>) -> (Command, Duration) {
    let (words, limit): (Vec<OsString>, _) = match &remote.launcher {
        Launcher::Slurm => (
            SRUN.map(Into::into)
                .into_iter()
                .chain([format!("--nodelist={host}").into()])
                .chain(remote.resources.get(host).into_iter().flat_map(|resources| resources.words()))
                .chain(argv)
                .collect(),
            SRUN_LIMIT,
        ),
        Launcher::Local => (argv, SSH_LIMIT),
        Launcher::Ssh(None) if is_this_machine(host) => (argv, SSH_LIMIT),
        Launcher::Ssh(chosen) => {
            let ssh = chosen.clone().unwrap_or_else(|| SSH.map(Into::into).into());
            let line = [b"exec".to_vec()]
                .into_iter()
                .chain(argv.iter().map(|word| quoted(word.as_bytes())))
                .collect::<Vec<_>>()
                .join(&b' ');
            (
                ssh.into_iter().map(Into::into).chain([host.into(), OsString::from_vec(line)]).collect(),
                SSH_LIMIT,
            )
        }
    };
    let mut command = Command::new(&words[0]);
    slurm::keep_from(command.args(&words[1..]));
    (command, limit)
}

/// For the shell that ssh starts.
fn quoted(word: &[u8]) -> Vec<u8> {
    [b"'", &word.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..])[..], b"'"].concat()
}

fn own_file() -> Result<PathBuf, StartError> {
    std::env::current_exe().map_err(StartError::OwnFile)
}
