//! Example programs. Each is a whole recoverable job, and also a binary of the same name.

pub mod farm;
pub mod heat;

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Command};

/// An option that takes a positive count.
fn count(name: &'static str, default: &'static str, help: &'static str) -> Arg {
    let positive = clap::builder::RangedU64ValueParser::<usize>::new().range(1..);
    Arg::new(name).long(name).value_name("N").default_value(default).value_parser(positive).help(help)
}

/// Exits on wrong usage.
fn parse(command: Command, argv: impl IntoIterator<Item = OsString>) -> (ArgMatches, impl Fn(&str) -> usize) {
    let matches = command.get_matches_from(argv);
    (matches.clone(), move |name: &str| matches.get_one(name).copied().unwrap_or(1))
}

/// A well-mixed function of `value` (the finalizer of SplitMix64).
pub fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
