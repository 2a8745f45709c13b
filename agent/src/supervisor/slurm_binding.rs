//! A node's binding, in the variables that srun has for it.

use std::ffi::OsString;

use rustix::thread::CpuSet;

use crate::Program;

const KIND: &str = "SLURM_CPU_BIND_TYPE";
const MANNER: &str = "SLURM_CPU_BIND_VERBOSE";

/// The kernel starts no program with a variable of 128 KiB.
const LONGEST_LIST: usize = 127 << 10;

/// Those that are `None` must be unset. The `program` says whether the step has asked for a map, and verbosely.
pub(super) fn variables(shares: &[Vec<usize>], program: &Program) -> [(&'static str, Option<OsString>); 4] {
    let has = |name: &str, value: &str| {
        program.environment.iter().rfind(|(its, _)| its == name).is_some_and(|(_, its)| its == value)
    };
    let manner = if has(MANNER, "verbose") { "verbose" } else { "quiet" };
    let (kind, entries): (_, Vec<_>) = if has(KIND, "map_cpu:") && shares.iter().all(|share| share.len() == 1)
    {
        ("map_cpu:", shares.iter().map(|share| share[0].to_string()).collect())
    } else {
        ("mask_cpu:", masks(shares))
    };
    let list = Some(entries.join(",")).filter(|list| list.len() <= LONGEST_LIST);
    [
        ("SLURM_CPU_BIND", list.as_ref().map(|list| format!("{manner},{kind}{list}").into())),
        ("SLURM_CPU_BIND_LIST", list.map(Into::into)),
        (KIND, Some(kind.into())),
        (MANNER, Some(manner.into())),
    ]
}

/// All are of one width.
fn masks(shares: &[Vec<usize>]) -> Vec<String> {
    let known =
        |share: &Vec<usize>| share.iter().copied().filter(|&number| number < CpuSet::MAX_CPU).collect();
    let shares: Vec<Vec<_>> = shares.iter().map(known).collect();
    let width = shares.iter().flatten().max().map_or(1, |last| last / 4 + 1);
    let mask = |share: &Vec<usize>| {
        let mut digits = vec![0_u8; width];
        share.iter().for_each(|number| digits[number / 4] |= 1 << (number % 4));
        digits.iter().rev().fold("0x".to_owned(), |mask, digit| mask + &format!("{digit:X}"))
    };
    shares.iter().map(mask).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_has_a_digit_for_every_four_processors() {
        assert_eq!(masks(&[vec![0, 1, 3], vec![4, 9], vec![usize::MAX]]), ["0x00B", "0x210", "0x000"]);
    }
}
