//! What can be wrong with an option's value. Whoever reports it adds where the value came from.

use dalsegno_launcher::console::bytes;

use super::hosts::HostError;

pub type Parsed<T> = Result<T, ValueError>;

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("'{text}' is not a whole number from {least} to {most}")]
    Number { text: String, least: u64, most: u64 },
    #[error("'{text}' is not a number with a unit, such as {example}")]
    Quantity { text: String, example: &'static str },
    #[error("unknown unit '{unit}' in '{text}'; use {known}")]
    Unit { text: String, unit: String, known: &'static str },
    #[error("'{0}' is too large")]
    TooLarge(String),
    #[error("'{0}' is no whole number of bytes")]
    PartOfByte(String),
    #[error("'{text}' is not from {} to {}", bytes(*.least as u64), bytes(*.most as u64))]
    SizeOutOfRange { text: String, least: usize, most: usize },
    #[error("'{0}' is less than a millisecond")]
    TooShort(String),
    #[error("'{0}' is too long")]
    TooLong(String),
    #[error("'{text}' is not one of {known}{hint}")]
    Choice { text: String, known: String, hint: String },
    #[error("'{0}' is not a partition key, such as 0x8001")]
    PartitionKey(String),
    #[error("it is empty")]
    Empty,
    #[error("'{0}' is not a folder")]
    Folder(String),
    #[error("'{0}' is not RANK:MOMENT[:N], such as 2:send:40, nor node[:N], job or stop")]
    Kill(String),
    #[error("the rank {0}")]
    KilledRank(Box<Self>),
    #[error("'{moment}' in '{text}' takes no count")]
    NeedlessCount { text: String, moment: String },
    #[error("'{0}' ends before it begins")]
    Backwards(String),
    #[error("'{0}' is not a fraction such as 1e-9, or that and an absolute bound: 1e-9,1e-12")]
    Tolerance(String),
    #[error("'{text}': {cause}")]
    Pattern { text: String, cause: glob::PatternError },
    #[error(transparent)]
    Regex(#[from] regex::Error),
    #[error(transparent)]
    Hosts(#[from] HostError),
}
