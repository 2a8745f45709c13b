//! How much memory and disk this node has for a job.

use std::fs::read_to_string;
use std::path::Path;

use procfs::process::SmapsRollup;
use procfs::{Current, Meminfo, ProcessCGroup, ProcessCGroups};
use rustix::process::Pid;

use crate::proc_file;

/// A cgroup's limit, and what is in use there apart from caches.
struct Allowance {
    limit: u64,
    used: u64,
}

/// The node's memory, or the cgroup's limit if that is less.
pub fn total_memory() -> Option<u64> {
    let limits = allowances().into_iter().map(|allowance| allowance.limit);
    limits.chain(Meminfo::current().map(|memory| memory.mem_total)).min()
}

pub fn available_memory() -> Option<u64> {
    let left = allowances().into_iter().map(|Allowance { limit, used }| limit.saturating_sub(used));
    left.chain(Meminfo::current().ok().and_then(|memory| memory.mem_available)).min()
}

pub fn free_disk(dir: &Path) -> Option<u64> {
    // A file system in memory may state no size.
    rustix::fs::statvfs(dir).ok().filter(|disk| disk.f_blocks > 0).map(|disk| disk.f_bavail * disk.f_frsize)
}

/// The process's anonymous memory, with each shared page divided among those that have it.
pub fn own_memory(pid: Pid) -> Option<u64> {
    let rollup: SmapsRollup = proc_file::read(pid.as_raw_pid(), "smaps_rollup")?;
    rollup.memory_map_rollup.0.first()?.extension.map.get("Pss_Anon").copied()
}

/// Of this process's cgroup and of each above it, in either version of cgroups.
fn allowances() -> Vec<Allowance> {
    let of_membership = |ProcessCGroup { hierarchy, controllers, pathname }: ProcessCGroup| {
        let (root, limit, used) = match hierarchy {
            0 => ("/sys/fs/cgroup", "memory.max", ["anon ", "shmem "]),
            _ if controllers == ["memory"] => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", ["total_rss ", "total_shmem "])
            }
            _ => return Vec::new(),
        };
        let of_group = |group: &Path| {
            let read = |file| read_to_string(Path::new(root).join(group).join(file)).ok();
            let (limit, stat) = (read(limit)?.trim().parse().ok()?, read("memory.stat").unwrap_or_default());
            let figure = |name| stat.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
            Some(Allowance { limit, used: used.into_iter().filter_map(figure).sum() })
        };
        Path::new(pathname.trim_start_matches('/')).ancestors().filter_map(of_group).collect()
    };
    let memberships = proc_file::read::<ProcessCGroups>("self", "cgroup");
    memberships.into_iter().flatten().flat_map(of_membership).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_process_is_a_small_part_of_the_memory() {
        let own = own_memory(rustix::process::getpid()).unwrap();
        let (available, total) = (available_memory().unwrap(), total_memory().unwrap());
        assert!(64 << 10 < own && own < available && available < total, "{own} {available} {total}");
    }
}
