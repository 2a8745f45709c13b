//! `dalsegno info`: what a job would find here, and what it would be set to.

use dalsegno_launcher::console::{self, bytes};
use dalsegno_launcher::failure::Result;
use dalsegno_launcher::settings::Settings;
use dalsegno_transports::{Kind, interfaces, verbs};

use crate::mpi::MpiFolder;
use crate::options::{self, Given, Key, Transport, wishes};

pub fn main(given: &Given) -> Result<u8> {
    // The options of one command alone are shown as they were given.
    let of_one_command = Key::ALL.iter().copied().filter(|key| key.info().only.is_some());
    let mut options = of_one_command.fold(given.clone(), Given::without).or_slurm_tasks()?.parse()?;
    // A transport that cannot be used is what this command is asked about, so that must not stop it.
    let ports = verbs::probe(&wishes(&options));
    if ports.is_err() && options.transport == Transport::Exactly(Kind::Verbs) {
        options.transport = Transport::Auto;
    }
    let slots = options::slots(&options)?.unwrap_or(1);
    options.ranks.get_or_insert(u32::try_from(slots).unwrap_or(u32::MAX));
    let settings = options::settings(&options)?;
    let mut rdma = ports.clone().map(|ports| ports[0].to_string());
    // Other nodes have their own devices and limits.
    if settings.cluster.remote.is_none() {
        let log = settings.log.map(|(_, geometry)| geometry);
        let (limits, log) = (options::verbs_limits(&options, log)?, log.map_or(0, |log| log.pool_size()));
        rdma = rdma.and_then(|port| verbs::check_memlock(&limits, settings.ranks, log).map(|()| port));
        if let Ok(port) = &rdma {
            settings.route.port.get_or_init(|| port.clone());
        }
    }

    let library =
        MpiFolder::find().map_or_else(|why| why.to_string(), |folder| folder.path().display().to_string());
    let ports = ports
        .iter()
        .flatten()
        .map(|port| [format!("{} port {}", port.device, port.path.port), port.details()]);
    let devices = ports.chain(devices()).collect();
    let rdma = rdma.map_or_else(|why| format!("unavailable: {why}"), |port| format!("available: {port}"));
    let transports = [["shm", "available, within a node"], ["tcp", "available"], ["verbs", &rdma]];
    let sections = [
        format!("dalsegno {}\nMPI library: {library}\n", env!("CARGO_PKG_VERSION")),
        table("Transports", transports.map(|row| row.map(String::from)).into()),
        table("Devices", devices),
        table("Nodes", nodes(&settings)),
        table("Settings", Key::ALL.iter().map(|&key| setting(key, given, &settings)).collect()),
    ];
    console::print(sections.join("\n"))
}

fn devices() -> Vec<[String; 2]> {
    let rdma = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    rdma.map(|device| [device.file_name().display().to_string(), "RDMA".into()])
        .chain(interfaces().into_iter().map(|interface| [interface.name, interface.address.to_string()]))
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
fn setting(key: Key, given: &Given, settings: &Settings) -> [String; 3] {
    let (limits, size) = (settings.route.limits(), |count: usize| bytes(count as u64));
    let option = key.info();
    let text = || Some(given.text(key)?.to_string_lossy().trim().replace('\0', " "));
    let stated = option.help.split_once("[default: ").and_then(|(_, rest)| rest.strip_suffix(']'));
    let value = match key {
        Key::Ranks => settings.ranks.to_string(),
        Key::FragmentSize if limits.pipelined => size(limits.fragment_size),
        Key::FragmentSize => "max".into(),
        Key::Pipeline => if limits.pipelined { "on" } else { "off" }.into(),
        Key::PipelineDepth => limits.depth.to_string(),
        Key::EagerLimit => size(limits.eager_limit),
        Key::LogMemory => size(settings.log_memory),
        _ => text().unwrap_or_else(|| stated.unwrap_or(option.value.map_or("off", |_| "none")).into()),
    };
    [option.name.into(), value, given.origin(key)]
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
