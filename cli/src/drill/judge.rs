//! Whether two runs' results agree, apart from what undisturbed runs have shown to vary.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use dalsegno_launcher::console::counted;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::settings::Settings;
use regex::bytes::Regex;

use super::check::Check;
use super::compare::{Agreement, compare};
use super::difference::{compare_copies, compare_written, describe, texts, which};
use super::fault::fault;
use super::files::inside;
use super::left_out::{LeftOut, Source};
use super::runner::Run;
use super::text::{Context, Reason, Sifted, Variation, has_incidental_name};
use super::varying::Varying;
use crate::options::{Options, Tolerance};

pub enum Finding {
    /// With the reason.
    Agree(String, LeftOut),
    /// With the first difference.
    Differ(String),
    /// No result remains beside what is left out.
    NothingLeft(LeftOut),
    /// The output has no result, and the job's files are on other hosts.
    NothingSeen,
}

pub struct Judge {
    only: Option<Regex>,
    may_vary: Option<Regex>,
    tolerance: Option<Tolerance>,
    check: Option<Check>,
    hosts: Vec<String>,
    /// On other hosts, only those that `--file` names are seen.
    sees_all_files: bool,
    /// For each rank. Empty until a second undisturbed run has been seen.
    outputs: Vec<Variation>,
    /// Within the text files that `--file` does not name.
    files: BTreeMap<PathBuf, Variation>,
    /// Those that are left out whole.
    paths: Varying,
}

/// What a comparison has been through so far.
#[derive(Default)]
struct Tally {
    agreement: Agreement,
    files: u64,
    left_out: LeftOut,
}

impl Judge {
    pub fn new(options: &Options, settings: &Settings) -> Self {
        Self {
            only: options.compare.clone(),
            may_vary: options.may_vary.clone(),
            tolerance: options.tolerance,
            check: options.check.clone().map(|command| Check { command, timeout: options.timeout }),
            hosts: settings.cluster.remote.iter().flat_map(|remote| remote.hosts.clone()).collect(),
            sees_all_files: settings.cluster.is_on_this_machine(),
            outputs: Vec::new(),
            files: BTreeMap::new(),
            paths: Varying::default(),
        }
    }

    /// Whether files that differ may yet agree, so that their digests are not enough.
    pub fn needs_texts(&self) -> bool {
        self.tolerance.is_some()
    }

    /// Takes two undisturbed runs. What differs between them varies by itself.
    pub fn learn(&mut self, first: &Run, again: &Run) -> Result<()> {
        if !self.compares() {
            return Ok(());
        }
        let (mut outputs, mut files) = (std::mem::take(&mut self.outputs), std::mem::take(&mut self.files));
        // The lines that `--compare` names are results, whatever they look like.
        outputs.resize_with(if self.only.is_none() { first.outputs.len() } else { 0 }, Variation::default);
        for (variation, (one, other)) in outputs.iter_mut().zip(first.outputs.iter().zip(&again.outputs)) {
            if one != other {
                variation.learn([one, other], self.context(None));
            }
        }
        let mut whole = Vec::new();
        for path in all_written(first, again) {
            if compare_written(path, [first, again], "", self.tolerance, &mut Agreement::default())?.is_none()
            {
                continue;
            }
            let variation = files.entry(path.clone()).or_default();
            // With `--compare` the user has said where the results are, so a log is not searched for more.
            match texts(path, [first, again])?.filter(|_| self.only.is_none()) {
                Some([one, other]) => {
                    variation.learn([&one, &other], self.context(Some(path)));
                    whole.extend(variation.is_erratic().then(|| path.clone()));
                }
                None => whole.push(path.clone()),
            }
        }
        self.paths.learn(&first.written, &again.written, whole);
        (self.outputs, self.files) = (outputs, files);
        Ok(())
    }

    /// `name` is what the second run is called.
    pub fn compare(&self, expected: &Run, found: &Run, name: &str) -> Result<Finding> {
        let (mut reasons, mut tally) = (Vec::new(), Tally::default());
        if self.compares() {
            let mut difference = self.compare_outputs([expected, found], name, &mut tally)?;
            let lines = tally.agreement.lines;
            if difference.is_none() {
                difference = self.compare_files([expected, found], name, &mut tally)?;
            }
            match difference {
                Some(difference) => return Ok(Finding::Differ(difference)),
                None if tally.has_nothing_left() && self.check.is_none() => {
                    return Ok(Finding::NothingLeft(tally.left_out));
                }
                None if !self.sees_all_files
                    && !self.has_named_results(expected)
                    && !tally.agreement.has_numbers =>
                {
                    return Ok(Finding::NothingSeen);
                }
                None => reasons.push(tally.describe(lines)),
            }
        }
        if let Some(check) = &self.check {
            match check.run(&expected.folder, &found.folder)? {
                status if status.success() => reasons.push("the check accepts the results".into()),
                status => return Ok(Finding::Differ(format!("the check rejects the results ({status})"))),
            }
        }
        if !self.sees_all_files && expected.files.is_empty() {
            reasons.push("no file was compared, as the job ran on other hosts and --file names none".into());
        }
        Ok(Finding::Agree(reasons.join(", and "), tally.left_out))
    }

    /// A check takes the comparison's place, unless that is asked for.
    fn compares(&self) -> bool {
        self.check.is_none() || self.only.is_some() || self.tolerance.is_some()
    }

    /// Whether the user has said where the results are.
    fn has_named_results(&self, run: &Run) -> bool {
        self.only.is_some() || self.check.is_some() || !run.files.is_empty()
    }

    fn context<'a>(&'a self, file: Option<&'a Path>) -> Context<'a> {
        Context { tolerance: self.tolerance, may_vary: self.may_vary.as_ref(), hosts: &self.hosts, file }
    }

    /// Returns the first difference.
    fn compare_outputs(
        &self,
        [expected, found]: [&Run; 2],
        name: &str,
        tally: &mut Tally,
    ) -> Result<Option<String>> {
        for (rank, (one, other)) in expected.outputs.iter().zip(&found.outputs).enumerate() {
            let difference = match self.outputs.get(rank).filter(|_| one != other) {
                Some(variation) => variation
                    .sift([one, other], self.context(None))
                    .map(|sifted| tally.add(Source::Rank(rank), sifted))
                    .err(),
                None => {
                    compare([&one[..], &other[..]], self.only.as_ref(), self.tolerance, &mut tally.agreement)
                        .map_err(Failure::own)?
                }
            };
            if let Some(difference) = difference {
                return Ok(Some(describe(&format!("the outputs of rank {rank} differ"), name, difference)));
            }
        }
        match self.only.as_ref().filter(|_| tally.agreement.lines == 0 && expected.files.is_empty()) {
            Some(only) => Err(fault(format!("no line matches --compare '{only}', so nothing was compared"))),
            None => Ok(None),
        }
    }

    /// Returns the first difference.
    fn compare_files(&self, runs: [&Run; 2], name: &str, tally: &mut Tally) -> Result<Option<String>> {
        let [expected, found] = runs;
        if let Some(path) = expected.files.symmetric_difference(&found.files).next() {
            let run = which(expected.files.contains(path), name);
            return Ok(Some(format!("only {run} wrote {}", path.display())));
        }
        for path in &expected.files {
            let [one, other] = runs.map(|run| inside(&run.folder, path));
            match compare_copies(path, [&one, &other], name, self.tolerance, &mut tally.agreement)? {
                None => tally.add_whole_file(),
                difference => return Ok(difference),
            }
        }
        let mut differences = all_written(expected, found)
            .into_iter()
            .map(|path| self.compare_unnamed(path, runs, name, tally));
        differences.find_map(Result::transpose).transpose()
    }

    /// Of a path that `--file` does not name.
    fn compare_unnamed(
        &self,
        path: &Path,
        runs: [&Run; 2],
        name: &str,
        tally: &mut Tally,
    ) -> Result<Option<String>> {
        let mut agreement = Agreement::default();
        let Some(difference) = compare_written(path, runs, name, self.tolerance, &mut agreement)? else {
            tally.agreement.merge(agreement);
            if runs[0].written.get(path).is_some_and(|item| item.digest.is_some()) {
                tally.add_whole_file();
            }
            return Ok(None);
        };
        if self.paths.covers(path, &runs[0].written) {
            let is_file =
                runs.iter().filter_map(|run| run.written.get(path)).any(|item| item.digest.is_some());
            // With `--compare` the user has said that the results are elsewhere.
            tally.left_out.has_unexplained |= is_file && self.only.is_none() && !has_incidental_name(path);
            tally.left_out.add_path(path);
            return Ok(None);
        }
        // Until a second undisturbed run has been seen, nothing is left out.
        let Some([one, other]) = texts(path, runs)?.filter(|_| self.paths.has_learnt()) else {
            return Ok(Some(difference));
        };
        let steady = Variation::default();
        match self.files.get(path).unwrap_or(&steady).sift([&one, &other], self.context(Some(path))) {
            Ok(sifted) => tally.add(Source::File(path), sifted),
            Err(its) => {
                return Ok(Some(describe(&format!("the file {} differs", path.display()), name, its)));
            }
        }
        Ok(None)
    }
}

impl Tally {
    fn add(&mut self, source: Source, Sifted { agreement, omissions }: Sifted) {
        self.left_out.has_unexplained |= omissions.iter().any(|its| its.reason == Reason::Unexplained);
        match source {
            Source::File(path) if !agreement.has_words => return self.left_out.add_path(path),
            Source::File(_) => self.files += 1,
            Source::Rank(_) => {}
        }
        self.agreement.merge(agreement);
        self.left_out.add_lines(source, omissions);
    }

    /// It may be binary, and counts as a result whatever it has.
    fn add_whole_file(&mut self) {
        (self.files, self.agreement.has_words, self.agreement.has_numbers) = (self.files + 1, true, true);
    }

    /// A heading does not make up for numbers that may be the results.
    fn has_nothing_left(&self) -> bool {
        (!self.left_out.is_empty() && !self.agreement.has_words)
            || (self.left_out.has_unexplained && !self.agreement.has_numbers)
    }

    /// `lines` are those of the outputs.
    fn describe(&self, lines: u64) -> String {
        if lines == 0 && self.files == 0 {
            return "no result was compared, as there is no output and no file".into();
        }
        let files =
            if self.files > 0 { format!(" and {}", counted(self.files, "file")) } else { String::new() };
        let how = if self.agreement.is_loose { "agree within the tolerance" } else { "are identical" };
        let but = if self.left_out.is_empty() { "" } else { ", apart from what is shown above" };
        format!("the outputs {how} ({}{files}){but}", counted(lines, "line"))
    }
}

fn all_written<'a>(one: &'a Run, other: &'a Run) -> BTreeSet<&'a PathBuf> {
    one.written.keys().chain(other.written.keys()).collect()
}
