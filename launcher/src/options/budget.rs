//! How much memory the logs may take when the user has not said.

use std::fs::read_to_string;
use std::path::Path;

use dalsegno_logging::MIN_LOG_MEMORY;

const USUAL: u64 = 256 << 20;
/// The logs of all ranks together take at most this fraction of the memory.
const SHARE: u64 = 4;

/// For each of `ranks` ranks.
pub fn default_log_memory(ranks: usize) -> usize {
    let memory = [machine_memory(), cgroup_limit()].into_iter().flatten().min();
    (memory.map_or(USUAL, |memory| USUAL.min(memory / SHARE / ranks as u64)) as usize).max(MIN_LOG_MEMORY)
}

fn machine_memory() -> Option<u64> {
    let info = read_to_string("/proc/meminfo").ok()?;
    let kibibytes =
        info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?.split_whitespace().next()?;
    kibibytes.parse::<u64>().ok().map(|count| count << 10)
}

/// The tightest limit on this process's cgroup or one above it, in either version of cgroups.
fn cgroup_limit() -> Option<u64> {
    let memberships = read_to_string("/proc/self/cgroup").ok()?;
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit =
            |group: &Path| read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}
