//! `dalsegno info`: what a job would find here, and what it would be set to.

use dalsegno_launcher::console::{self, bytes};
use dalsegno_launcher::failure::Result;
use dalsegno_launcher::settings::Settings;
use dalsegno_transports::verbs;

use crate::mpi::MpiFolder;
use crate::options::{self, OPTIONS, OptionInfo, Values, wishes};

pub fn main(values: &Values) -> Result<u8> {
    // A transport that cannot be used is what this command is asked about, so that must not stop it.
    let rdma = verbs::probe(&wishes(values)?);
    let lacks_verbs =
        rdma.is_err() && values.path("transport").is_some_and(|name| name.as_os_str() == "verbs");
    let usable = if lacks_verbs { values.clone().without("transport") } else { values.clone() };
    let ranks = std::env::var("SLURM_NTASKS").unwrap_or(options::slots(values)?.unwrap_or(1).to_string());
    let settings = options::settings(&usable.or_default("ranks", &ranks))?;

    let library = MpiFolder::with_library()
        .map_or_else(|why| why.to_string(), |folder| folder.path().display().to_string());
    let rdma = rdma.map_or_else(|why| format!("unavailable: {why}"), |choice| format!("available: {choice}"));
    let transports = [["shm", "available, within a node"], ["tcp", "available"], ["verbs", &rdma]];
    let sections = [
        format!("dalsegno {}\nMPI library: {library}\n", env!("CARGO_PKG_VERSION")),
        table("Transports", transports.map(|row| row.map(String::from)).into()),
        table("Devices", devices()),
        table("Nodes", nodes(&settings)),
        table("Settings", OPTIONS.iter().map(|option| setting(option, values, &settings)).collect()),
    ];
    console::print(sections.join("\n"))
}

fn devices() -> Vec<[String; 2]> {
    let rdma = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    rdma.map(|device| [device.file_name().display().to_string(), "RDMA".into()])
        .chain(interfaces.iter().map(|interface| [interface.name.clone(), interface.ip().to_string()]))
        .collect()
}

fn nodes(settings: &Settings) -> Vec<[String; 2]> {
    let (cluster, blocks) = (&settings.cluster, &settings.cluster.blocks);
    let share = |node| match (node < blocks.count()).then(|| blocks.range(node)) {
        Some(ranks) if ranks.len() == 1 => format!("rank {}", ranks.start),
        Some(ranks) => format!("ranks {} to {}", ranks.start, ranks.end - 1),
        None => "spare".into(),
    };
    (0..cluster.nodes()).map(|node| [cluster.name(node).into(), share(node)]).collect()
}

/// Its name, its value and where that came from.
fn setting(option: &OptionInfo, values: &Values, settings: &Settings) -> [String; 3] {
    let (limits, size) = (settings.route.limits(), |count: usize| bytes(count as u64));
    let given = || Some(values.path(option.name)?.to_string_lossy().trim().replace('\0', " "));
    let stated = option.help.split_once("[default: ").and_then(|(_, rest)| rest.strip_suffix(']'));
    let value = match option.name {
        "ranks" => settings.ranks.to_string(),
        "fragment-size" if limits.pipelined => size(limits.fragment_size),
        "fragment-size" => "max".into(),
        "pipeline" => if limits.pipelined { "on" } else { "off" }.into(),
        "pipeline-depth" => limits.depth.to_string(),
        "eager-limit" => size(limits.eager_limit),
        "log-memory" => size(settings.log_memory),
        _ => given().unwrap_or_else(|| stated.unwrap_or(option.value.map_or("off", |_| "none")).into()),
    };
    [option.name.into(), value, values.origin(option.name).unwrap_or("default").into()]
}

fn table<const COLUMNS: usize>(title: &str, rows: Vec<[String; COLUMNS]>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..COLUMNS).map(width).collect();
    let line = |row: &[String; COLUMNS]| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("  {cell:width$}")).collect();
        format!("{}\n", cells.trim_end())
    };
    format!("{title}\n{}", rows.iter().map(line).collect::<String>())
}
