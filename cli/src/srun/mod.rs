//! `dalsegno srun`: a job script's srun line, within its allocation.

mod allocation;
mod bad_exit;
mod binding;
mod distribution;
mod environment;
mod executable;
mod gpu_count;
mod layout;
mod limit;
mod lists;
mod memory;
mod neighbours;
mod node_counts;
mod option_variables;
mod refusals;
mod resources;
mod step_gpus;
mod step_variables;
mod streams;
mod table;
mod words;

use std::ffi::OsString;
use std::time::Duration;

use allocation::Allocation;
use dalsegno_agent::Program;
use dalsegno_launcher::console::{self, say};
use dalsegno_launcher::failure::{Failure, Result};
use distribution::Distribution;
use environment::{Exported, Variables};
use layout::{Layout, Request};
use limit::Limit;
use neighbours::{Claim, Taken, Turn};
use rustix::process::{Signal, getpid, kill_process};
use step_gpus::StepGpus;
use table::{HONOURED, NEEDLESS, Row};
use words::Words;

use crate::mpiexec::{self, JobWords, PartWords};
use crate::options::{Given, Key, Subcommand, scontrol, slurm};
use crate::run;

/// Between two looks for room beside the other steps.
const WAIT: Duration = Duration::from_millis(200);

/// A step that may start.
struct Admitted {
    layout: Layout,
    /// Whether other steps run on its nodes.
    has_neighbours: bool,
    _claim: Option<Claim>,
}

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let code =
        slurm::variable("SLURM_EXIT_ERROR").and_then(|code| code.parse().ok()).filter(|&code| code != 0);
    run_step(arguments).map_err(|why| Failure::with_code(code.unwrap_or(why.exit_code()), why))
}

fn run_step(arguments: &[OsString]) -> Result<u8> {
    let words = Words::read(arguments)?;
    if words.has("help") {
        return console::print(help());
    }
    refusals::check(&words)?;
    refusals::check_allocation()?;
    let exported = Exported::read(&words)?;
    let flags = words.options.iter().cloned().chain(streams::options(&words)?).chain(exported.option());
    let mut given = Given::gather(Subcommand::Run, flags, std::env::vars_os())?;
    let limit = Limit::read(&words)?;

    let allocation = Allocation::read(given.parse()?.spares as usize)?;
    let (working, excluded) = (allocation.working(), layout::listed(&words, "exclude")?);
    let spares: Vec<_> = allocation.spares().iter().filter(|host| !excluded.contains(&host.name)).collect();
    if !allocation.lost.is_empty() {
        say(format_args!("the job no longer has {}", allocation.lost.join(",")));
    }
    if !allocation.lost.is_empty() || spares.len() < allocation.spares().len() {
        given = given.with(Key::Spares, &spares.len().to_string());
    }
    let cpus = resources::cpus_per_task(&words)?;
    let per_gpu = words.count("cpus-per-gpu")?.filter(|_| cpus.is_none());
    let is_exact = cpus.or(per_gpu).is_some() || words.has("exact") || is_exclusive(&words);
    let gpus = StepGpus::read(&words, &allocation.nodes, is_exact)?;
    let shares_nodes = is_exact && gpus.leaves_room() && !words.has("overcommit");
    let mut request = Request::new(&words, working, allocation.cpus.clone(), (cpus, shares_nodes), gpus)?;
    let of_gpus = per_gpu.map(|each| request.take_cpus_per_gpu(each)).transpose()?;
    let own_cpus = cpus.or(of_gpus).or(is_exact.then_some(1));
    let distribution = Distribution::read(&words)?;
    let site_has_blocks = scontrol::lists("SelectTypeParameters", "CR_CORE_DEFAULT_DIST_BLOCK");
    let binding = binding::bind_to(&words, own_cpus, distribution.is_across_sockets(site_has_blocks)?)?;
    // What can never fit is not waited for.
    let alone = request.lay_out(&Taken::new())?;
    given = streams::or_sites_open_mode(bad_exit::apply(given, &words)?)?;
    request.warning.iter().for_each(say);

    let step = admit(&words, &request, alone);
    let ranks: usize = step.layout.hosts.iter().filter_map(|node| node.slots).sum();
    let hosts = step.layout.hosts.iter().chain(spares);
    let hosts: Vec<_> = hosts.map(|node| format!("{}:{}", node.name, node.slots.unwrap_or(1))).collect();
    given = given.without(Key::Hostfile).without(Key::Ppn).with(Key::Ranks, &ranks.to_string());
    given = given.with(Key::Hosts, &hosts.join(","));
    given = bind(given, &words, &binding, step.has_neighbours);
    let is_asked = words.has("mem") || words.has("mem-per-cpu");
    let memory = step.layout.takes.values().map(|its| its.memory).max().filter(|_| is_asked);
    given = memory
        .into_iter()
        .fold(given, |given, memory| given.or_default(Key::StepMemory, &format!("{memory}MiB")));
    given = step.layout.gpus.binding.iter().fold(given, |given, gpus| given.or_default(Key::BindGpus, gpus));
    given = given.or_default(Key::InputTo, &streams::readers(&words, ranks)?);
    let is_bound = given.text(Key::BindTo).is_some_and(|binding| binding != "none");
    let told =
        option_variables::all(&words, cpus, distribution.spelled(step.layout.hosts.len(), ranks), is_bound)?;
    let program = program(&words, &exported, told, ranks)?;
    let confined_to = own_cpus.filter(|_| !words.has("overcommit"));
    let program = step_variables::with_resources(program, &step.layout, &allocation, confined_to);
    limit.into_iter().for_each(|limit| limit.enforce(|| _ = kill_process(getpid(), Signal::TERM)));
    run::as_step(given, step_variables::numbers(), |number| step_variables::with_number(program, number))
}

/// Its other values concern only an allocation, and a site may say that of all.
fn is_exclusive(words: &Words) -> bool {
    words.text("exclusive").is_some_and(|text| text.is_empty() || text.eq_ignore_ascii_case("exclusive"))
        && !scontrol::lists("LaunchParameters", "srun_exclusive_allocation")
}

/// Waits, as srun does, until the allocation's other steps leave room. `alone` is its layout without them.
fn admit(words: &Words, request: &Request, alone: Layout) -> Admitted {
    let job = slurm::variable("SLURM_JOB_ID").unwrap_or_default();
    let overlaps = words.has("overlap") && !words.is_on_the_line("exclusive");
    let look = || {
        let turn = Turn::take(&job)?;
        let taken = turn.taken()?;
        // Neighbours may leave a step fewer nodes of its range, unless it may overlap, but never fewer tasks on as many.
        let shape = |layout: &Layout| layout.hosts.iter().filter_map(|host| host.slots).collect::<Vec<_>>();
        let fits = |beside: &Layout| match (shape(beside), shape(&alone)) {
            (beside, alone) if overlaps => beside == alone,
            (beside, alone) => {
                beside.len() < alone.len() || beside.iter().sum::<usize>() >= alone.iter().sum()
            }
        };
        let beside = request.lay_out(&taken).ok().filter(fits);
        let overlapping = || overlaps.then(|| alone.clone());
        let Some(layout) = beside.or_else(overlapping) else { return Ok(None) };
        let has_neighbours = layout.hosts.iter().any(|host| taken.contains_key(&host.name));
        let claim = turn.claim(&if overlaps { Taken::new() } else { layout.takes.clone() })?;
        std::io::Result::Ok(Some(Admitted { layout, has_neighbours, _claim: Some(claim) }))
    };
    let mut has_waited = false;
    loop {
        match look() {
            Ok(Some(admitted)) => return admitted,
            Ok(None) if std::mem::replace(&mut has_waited, true) || words.has("quiet") => {
                std::thread::sleep(WAIT)
            }
            Ok(None) => say("waiting until the job's other steps leave room; --overlap would not"),
            Err(cause) => {
                say(format_args!(
                    "this step is not kept apart from the job's others, as $TMPDIR cannot note it: {cause}"
                ));
                return Admitted { layout: alone, has_neighbours: false, _claim: None };
            }
        }
    }
}

/// A step with neighbours would take the same first processors as they.
fn bind(given: Given, words: &Words, binding: &str, has_neighbours: bool) -> Given {
    let is_dropped = has_neighbours && !binding.starts_with("user:") && binding != "none";
    if is_dropped && words.has("cpu-bind") {
        say("--cpu-bind: the ranks are not bound, as other steps run on their nodes");
    }
    let given = if is_dropped { given } else { given.or_default(Key::BindTo, binding) };
    if binding::is_verbose(words) {
        say(format_args!(
            "the ranks run with --bind-to {}",
            given.text(Key::BindTo).unwrap_or("none".as_ref()).display()
        ));
    }
    given
}

fn program(words: &Words, exported: &Exported, told: Variables, ranks: usize) -> Result<Program> {
    let variables = [exported.set.clone(), environment::unbuffered(words, exported)?, told].concat();
    let part = PartWords { argv: executable::command(words, exported)?, variables, ..PartWords::default() };
    let working_dir = words.path("chdir").map(Into::into);
    mpiexec::program(&JobWords { parts: vec![part], working_dir, ..JobWords::default() }, &[ranks as u32])
}

fn help() -> String {
    let list = |rows: &[Row]| -> String {
        let letter =
            |letter: Option<u8>| letter.map_or("   ".into(), |letter| format!("-{},", char::from(letter)));
        rows.iter().map(|row| format!("  {} --{}\n", letter(row.1), row.0)).collect()
    };
    format!(
        "Usage: dalsegno srun [OPTIONS] PROGRAM [ARGS]\n\n\
         Runs a job under Dalsegno in the present allocation, and restarts the ranks that die.\n\n\
         These mean what they do for srun:\n{}\nThese are taken, and change nothing:\n{}\n\
         The options that `dalsegno run --help` lists are taken too.\n",
        list(HONOURED),
        list(NEEDLESS)
    )
}
