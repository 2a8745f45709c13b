//! One sequence of numbers for a rank's checkpoints and snapshots, in the order in which they are taken.
//!
//! The upper half counts the snapshots before, and the lower half the checkpoints since. A snapshot's lower half is
//! all ones, so whatever is taken next has at least the number after it.

const OF_A_SNAPSHOT: u64 = u32::MAX as u64;

pub fn is_snapshot(number: u64) -> bool {
    number & OF_A_SNAPSHOT == OF_A_SNAPSHOT
}

/// A snapshot's number, if the next checkpoint would have this one.
pub fn of_snapshot(next: u64) -> u64 {
    next | OF_A_SNAPSHOT
}

/// `snapshot` or `checkpoint`, and how many of that kind came before.
pub fn kind_and_count(number: u64) -> (&'static str, u64) {
    if is_snapshot(number) { ("snapshot", number >> 32) } else { ("checkpoint", number & OF_A_SNAPSHOT) }
}

pub fn file_name(number: u64) -> String {
    let (kind, count) = kind_and_count(number);
    format!("{kind}-{count}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_counted_apart() {
        let second = of_snapshot(of_snapshot(0) + 1);
        let names = [0, 7, of_snapshot(0), second, second + 1, second + 2].map(file_name);
        assert_eq!(
            names,
            ["checkpoint-0", "checkpoint-7", "snapshot-0", "snapshot-1", "checkpoint-0", "checkpoint-1"]
        );
    }
}
