//! `dalsegno run`.

use dalsegno_agent::Program;
use dalsegno_launcher::console;
use dalsegno_launcher::failure::Result;
use dalsegno_launcher::job::{Job, JobSpec};
use dalsegno_launcher::report::Report;

use crate::labels;
use crate::options::{self, Values};
use crate::output_file::JsonFile;

pub fn main(values: &Values, program: Program) -> Result<u8> {
    let settings = options::settings(values)?;
    let (report, output) = (JsonFile::new(values, "report")?, labels::console(&settings));
    let spec = JobSpec { settings, program, input: console::input(), output, kills: Vec::new() };
    let record = Job::new(spec)?.telling_protection().run();
    report.write(&Report::new(&record))?;
    Ok(record.exit_code)
}
