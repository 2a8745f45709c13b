//! What a process was started with.

use std::path::PathBuf;

use dalsegno_core::checksum;
use dalsegno_os::originals;
use dalsegno_recovery::enrolment::JOURNAL_VARIABLE;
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
    /// Where a drill wants copies of the files that are about to change.
    pub originals: Option<PathBuf>,
    pub planned_death: Option<PlannedDeath>,
    pub was_enrolled: bool,
}

/// `call` has the arguments and then the environment.
pub fn read(call: &Call) -> Option<Launch> {
    let agent = Agent::new(variable(call, AGENT_VARIABLE)?, variable(call, SECRET_VARIABLE)?)?;
    Python::find().into_iter().for_each(|python| _ = PYTHON.set(python));
    let mut words = call.strings(0).map(|(_, word)| word);
    // A debugger starts the program by its full path, and a wrapper may vary its arguments.
    let name = words.next().and_then(|name| name.rsplit(|&byte| byte == b'/').next()).unwrap_or_default();
    let script = words.find(|word| !word.starts_with(b"-")).filter(|_| PYTHON.get().is_some());
    let mut libraries = variable(call, "LD_PRELOAD").unwrap_or_default().split(|byte| b" :".contains(byte));
    let death =
        |(name, moment)| PlannedDeath::parse(moment, variable(call, name)?, variable(call, "DALSEGNO_RANK")?);
    Some(Launch {
        agent,
        program: checksum(checksum(0, name), script.unwrap_or_default()),
        arguments: call.strings(0).skip(1).fold(0, |sum, (_, word)| checksum(checksum(sum, word), b"\0")),
        preloaded: libraries
            .find(|library| library.ends_with(b"libdalsegno_shim.so"))
            .unwrap_or_default()
            .into(),
        variables: call
            .strings(1)
            .filter(|(_, entry)| is_the_jobs(entry))
            .map(|(_, entry)| [entry, b"\0"].concat())
            .collect(),
        originals: variable(call, originals::VARIABLE).map(|folder| to_path(folder).into()),
        planned_death: drill::VARIABLES.into_iter().zip([Moment::Before, Moment::After]).find_map(death),
        was_enrolled: false,
    })
}

fn is_the_jobs(entry: &[u8]) -> bool {
    let names = [AGENT_VARIABLE, SECRET_VARIABLE, JOURNAL_VARIABLE, originals::VARIABLE];
    names.iter().any(|name| entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
}

/// glibc's `getenv` does not work yet.
pub fn variable<'call>(call: &'call Call, name: &str) -> Option<&'call [u8]> {
    call.strings(1).find_map(|(_, entry)| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
