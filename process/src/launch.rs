//! What a process was started with.

use std::path::{Path, PathBuf};

use dalsegno_core::checksum;
use dalsegno_os::originals;
use dalsegno_recovery::enrolment::{CHECKS_PATHS, JOURNAL_VARIABLE};
use dalsegno_recovery::link::{AGENT_VARIABLE, SECRET_VARIABLE};

use crate::agent::Agent;
use crate::call::Call;
use crate::drill::{self, Moment, PlannedDeath};
use crate::loader::{PYTHON, Python};
use crate::record::to_path;

/// The program may change its environment later.
pub struct Launch {
    pub agent: Agent,
    /// Tells this program from the others that a wrapper starts.
    pub program: u32,
    /// The checksum of its arguments.
    pub arguments: u32,
    /// Our entry in `LD_PRELOAD`.
    pub preloaded: Vec<u8>,
    /// The job's variables, each as `NAME=VALUE` and a zero.
    pub variables: Vec<Vec<u8>>,
    /// The same of the rank's first process, in one that has been restored. The program's environment still has them.
    pub stale_variables: Vec<Vec<u8>>,
    /// In a restored process: what it was really started with.
    pub environment: Vec<u8>,
    /// Where a drill wants copies of the files that are about to change.
    pub originals: Option<PathBuf>,
    pub planned_death: Option<PlannedDeath>,
    pub was_enrolled: bool,
    /// Whether the rank may have left files on another node, or under other names.
    pub checks_paths: bool,
}

/// `call` has the arguments and then the environment.
pub fn read(call: &Call) -> Option<Launch> {
    let (agent, preloaded, variables) = of_the_job(call)?;
    Python::find().into_iter().for_each(|python| _ = PYTHON.set(python));
    let mut words = call.strings(0).map(|(_, word)| word);
    // A debugger starts the program by its full path, and a wrapper may vary its arguments.
    let name = words.next().and_then(|name| name.rsplit(|&byte| byte == b'/').next()).unwrap_or_default();
    let script = words.find(|word| !word.starts_with(b"-")).filter(|_| PYTHON.get().is_some());
    let death =
        |(name, moment)| PlannedDeath::parse(moment, variable(call, name)?, variable(call, "DALSEGNO_RANK")?);
    Some(Launch {
        agent,
        program: checksum(checksum(0, name), script.unwrap_or_default()),
        arguments: call.strings(0).skip(1).fold(0, |sum, (_, word)| checksum(checksum(sum, word), b"\0")),
        preloaded,
        variables,
        stale_variables: Vec::new(),
        environment: Vec::new(),
        originals: variable(call, originals::VARIABLE).map(|folder| to_path(folder).into()),
        planned_death: drill::VARIABLES.into_iter().zip([Moment::Before, Moment::After]).find_map(death),
        was_enrolled: false,
        checks_paths: checks_paths(call),
    })
}

impl Launch {
    /// The folder of Dalsegno's libraries.
    pub fn own_folder(&self) -> Option<&Path> {
        to_path(&self.preloaded).parent().filter(|folder| folder.is_absolute())
    }

    /// This process has been restored, in one that was started with this environment.
    pub fn renew(&mut self, environment: Vec<u8>) -> Option<()> {
        let table = string_table(&environment);
        let (call, former) = (Call::new(0, [0, table.as_ptr() as u64]), std::mem::take(&mut self.variables));
        (self.agent, self.preloaded, self.variables) = of_the_job(&call)?;
        self.checks_paths = checks_paths(&call);
        self.originals = variable(&call, originals::VARIABLE).map(|folder| to_path(folder).into());
        if std::mem::replace(&mut self.environment, environment).is_empty() {
            self.stale_variables = former;
        }
        Some(())
    }
}

/// The addresses of the C strings that make up `text`, and then null.
pub fn string_table(text: &[u8]) -> Vec<u64> {
    let whole = text.split_inclusive(|&byte| byte == 0).filter(|string| string.ends_with(b"\0"));
    whole.map(|string| string.as_ptr() as u64).chain([0]).collect()
}

/// The agent, our entry in `LD_PRELOAD`, and the job's variables.
fn of_the_job(call: &Call) -> Option<(Agent, Vec<u8>, Vec<Vec<u8>>)> {
    let agent = Agent::new(variable(call, AGENT_VARIABLE)?, variable(call, SECRET_VARIABLE)?)?;
    let mut libraries = variable(call, "LD_PRELOAD").unwrap_or_default().split(|byte| b" :".contains(byte));
    let preloaded = libraries.find(|library| library.ends_with(b"libdalsegno_shim.so")).unwrap_or_default();
    let variables =
        call.strings(1).filter(|(_, entry)| is_the_jobs(entry)).map(|(_, entry)| [entry, b"\0"].concat());
    Some((agent, preloaded.into(), variables.collect()))
}

fn checks_paths(call: &Call) -> bool {
    variable(call, JOURNAL_VARIABLE) == Some(CHECKS_PATHS.as_bytes())
}

pub fn is_the_jobs(entry: &[u8]) -> bool {
    let names = [AGENT_VARIABLE, SECRET_VARIABLE, JOURNAL_VARIABLE, originals::VARIABLE];
    names.iter().any(|name| entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
}

/// glibc's `getenv` does not work yet.
pub fn variable<'call>(call: &'call Call, name: &str) -> Option<&'call [u8]> {
    call.strings(1).find_map(|(_, entry)| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
