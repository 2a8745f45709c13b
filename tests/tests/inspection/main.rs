//! The commands that look into a job: `status`, `report`, `log` and `replay`, and `clean`.

#[cfg(feature = "systems")]
mod browser;
mod clean;
#[cfg(feature = "systems")]
mod debuggers;
mod log;
mod protection;
mod replay;
mod status;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use dalsegno_tests::mpi::{Builder, Program, source};
use dalsegno_tests::{Finished, Sandbox};

const CRASHED: i32 = 128 + libc::SIGSEGV;

fn case(words: &str) -> Program {
    Builder::Dalsegno.build(&source("faults/inspected.c")).with_words(words)
}

/// Runs `dalsegno COMMAND JOB_DIR OPTIONS` from another folder, for the folder `job` in `sandbox`.
fn look(sandbox: &Sandbox, command: &str, options: &str) -> Finished {
    Sandbox::new().start(&format!("{command} {} {options}", sandbox.path("job").display())).finish()
}

/// The same for a job that has ended, whose folder must stay as it is.
#[track_caller]
fn inspect(job: &Finished, command: &str, options: &str) -> Finished {
    let before = contents(&job.sandbox.path("job"));
    let looked = look(&job.sandbox, command, options);
    println!("{}", looked.stdout);
    assert!(before == contents(&job.sandbox.path("job")), "{command} changed the job's folder");
    assert_eq!(looked.job_folders(), [] as [PathBuf; 0]);
    looked
}

fn contents(path: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let own = (path.symlink_metadata().unwrap().modified().unwrap(), std::fs::read(path).unwrap_or_default());
    let entries = std::fs::read_dir(path).into_iter().flatten();
    entries.flat_map(|entry| contents(&entry.unwrap().path())).chain([(path.into(), own)]).collect()
}

/// The job in which rank 2 of 4 crashes if its wildcards match in one order.
fn wildcard_crash(options: &str) -> Finished {
    let job =
        case("wildcards 301").under(&format!("run -n 4 --job-dir job {options}")).failed(CRASHED, "--rank 2");
    assert_eq!((job.stdout.as_str(), job.restarts()), ("2: matched 301\n", vec![0, 0, 3, 0]));
    job
}

/// The job in which rank 0 crashes when it has added up 1 to 20.
fn crash_after_sums(options: &str, arguments: &str) -> Finished {
    let sandbox =
        Sandbox::new().with_input(&(1..=20).map(|number| format!("{number}\n")).collect::<String>());
    let job =
        case("sums").with_words(arguments).start_in(sandbox, &format!("run -n 2 --job-dir job {options}"));
    job.finish().failed(CRASHED, "rank 0 died of signal 11")
}
