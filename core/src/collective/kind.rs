//! Which collective a schedule is of.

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
    /// Whether it moves each member's block as it is.
    #[inline(always)]
    pub fn has_blocks(self) -> bool {
        matches!(self, Self::Gather | Self::Scatter | Self::Allgather | Self::AllToAll | Self::Neighbours)
    }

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
