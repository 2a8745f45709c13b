//! `dalsegno run`.

use dalsegno_agent::Program;
use dalsegno_launcher::failure::Result;
use dalsegno_launcher::job::{Job, JobSpec};
use dalsegno_launcher::report::Report;

use crate::options::{self, Given};
use crate::output_file::JsonFile;
use crate::{mpi, output};

pub fn main(given: Given, program: Program) -> Result<u8> {
    as_step(given, 0.., |_| program)
}

/// The job takes the first of the `numbers` that names no earlier step's output, and its `program` is told which.
pub fn as_step(
    given: Given,
    numbers: impl Iterator<Item = u32>,
    program: impl FnOnce(u32) -> Program,
) -> Result<u8> {
    let options = given.or_slurm_tasks()?.parse()?;
    let mut settings = options::settings(&options)?;
    let input = dalsegno_launcher::streams::input(&settings)?;
    let program = program(output::settle_names(&mut settings, numbers)?);
    let program = crate::program::with_only(settings.only_variables.as_deref(), program);
    let (report, output) = (JsonFile::new(options.report)?, output::sink(&settings)?);
    let paths: Vec<_> = [&program.path]
        .into_iter()
        .chain(program.parts.iter().skip(1).map(|part| &part.path))
        .cloned()
        .collect();
    let spec = JobSpec { settings, program, input, output };
    let record = Job::new(spec)?.telling_protection().run();
    mpi::advise_on_loading(record.exit_code, &paths);
    report.write(&Report::new(&record))?;
    Ok(record.exit_code)
}
