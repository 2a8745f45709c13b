//! Which collective a schedule is of.

use crate::Tag;

/// Also a blocking call's tag, so that ranks in different collectives never take each other's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Gather,
    Scatter,
    Allgather,
    AllToAll,
    Neighbours,
}

impl Kind {
    /// Non-blocking calls take their tags from here up.
    pub const FIRST_FREE_TAG: Tag = 16;

    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce-scatter",
            Self::Scan => "scan",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Allgather => "allgather",
            Self::AllToAll => "all-to-all",
            Self::Neighbours => "a neighbourhood collective",
        }
    }
}
