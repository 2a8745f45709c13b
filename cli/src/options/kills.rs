//! The kills that `--kill` names.

use std::fmt;

use dalsegno_core::Milestone;

use super::error::{Parsed, ValueError};
use super::units::{choice, number};

const MOMENTS: [(&str, Moment); 6] = [
    ("send", Moment::At(Milestone::Send, None)),
    ("receive", Moment::At(Milestone::Receive, None)),
    ("transfer", Moment::At(Milestone::Fragment, None)),
    ("checkpoint", Moment::Checkpoint(None)),
    ("replay", Moment::Replay),
    ("finalize", Moment::Finalize),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kill {
    Rank(usize, Moment),
    /// Its agent and ranks, with its storage. Without a number, the seed chooses.
    Node(Option<usize>),
    /// Every process, and then the job is resumed.
    Job,
    /// The stop signal, and then the job is resumed.
    Stop,
}

/// Without a count, the seed chooses one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    At(Milestone, Option<u64>),
    Checkpoint(Option<u64>),
    Replay,
    Finalize,
}

/// `2:send:40,0:checkpoint,job`, in a job of so many ranks.
pub fn parse(text: &str, ranks: u32) -> Parsed<Vec<Kill>> {
    let parse_one = |text: &str| {
        let (rank, moment, count) = match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["job"] => return Ok(Kill::Job),
            ["stop"] => return Ok(Kill::Stop),
            ["node"] => return Ok(Kill::Node(None)),
            ["node", node] => return Ok(Kill::Node(Some(number(0..=u32::MAX)(node)? as usize))),
            [rank, moment] => (rank, moment, None),
            [rank, moment, count] => (rank, moment, Some(number(1..=u64::MAX)(count)?)),
            _ => return Err(ValueError::Kill(text.into())),
        };
        let moment = match choice(&MOMENTS)(moment)? {
            Moment::At(milestone, _) => Moment::At(milestone, count),
            Moment::Checkpoint(_) => Moment::Checkpoint(count),
            _ if count.is_some() => {
                return Err(ValueError::NeedlessCount { text: text.into(), moment: moment.into() });
            }
            plain => plain,
        };
        let rank = number(0..=ranks - 1)(rank).map_err(|why| ValueError::KilledRank(why.into()))?;
        Ok(Kill::Rank(rank as usize, moment))
    };
    text.split(',').map(parse_one).collect()
}

impl fmt::Display for Kill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, moment) = match *self {
            Self::Rank(rank, moment) => (rank, moment),
            Self::Node(Some(node)) => return write!(f, "node:{node}"),
            Self::Node(None) => return f.write_str("node"),
            Self::Job => return f.write_str("job"),
            Self::Stop => return f.write_str("stop"),
        };
        let (bare, count) = match moment {
            Moment::At(milestone, count) => (Moment::At(milestone, None), count),
            Moment::Checkpoint(count) => (Moment::Checkpoint(None), count),
            plain => (plain, None),
        };
        let name = MOMENTS.iter().find(|known| known.1 == bare).map_or("", |known| known.0);
        write!(f, "{rank}:{name}")?;
        count.map_or(Ok(()), |count| write!(f, ":{count}"))
    }
}
