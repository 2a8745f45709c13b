//! Proof that rare branches ran.

use std::collections::BTreeMap;

macro_rules! marks {
    ($($mark:ident,)* ; $($scheduled:ident,)*) => {
        /// A rare branch.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Mark { $($mark,)* $($scheduled,)* }

        impl Mark {
            /// Those that random faults reach.
            pub const ALL: &[Self] = &[$(Self::$mark,)*];
        }
    };
}

marks! {
    // Ranks
    Kill,
    KillDuringReplay,
    KillAfterFinalize,
    KillsAtOnce,
    KillBehindWrapperBeforeJoining,
    RestoredFromCheckpoint,
    CheckpointFallback,
    ClockReplayed,
    // Messages
    LinkBroken,
    PayloadDamagedInTransit,
    StaleRead,
    PayloadLeftInLog,
    PiecesLocated,
    ReadFromProgram,
    Handover,
    HandoverAskedInReturn,
    MessagesPulled,
    RereadWhileCreditIsOwed,
    BodyPulled,
    BodyRestartedAtZero,
    WatchedUntilWhole,
    NoticeWhileRunning,
    SenderSlowed,
    ReceiveCancelled,
    MessageSetAside,
    SendReleased,
    BackgroundCollective,
    WindowShared,
    ServedBetweenCalls,
    // Logs
    PieceSharedAhead,
    LastPieceShared,
    SegmentReadFromDisk,
    EventRingFull,
    StoppedByDiskFault,
    // Lines
    HeldForCut,
    CleanLineSealed,
    UncleanLineSealed,
    LineAbandoned,
    Divergence,
    UnrepeatableLine,
    LineUnusable,
    BackToCleanLine,
    BackToUncleanLine,
    BackToBeginning,
    BackForDamage,
    StoppedWithNoLineLeft,
    CheckpointsRequested,
    AppendUndone,
    AgentLostPuttingBack,
    CheckpointBehindFiles,
    // Endings
    Success,
    Interrupted,
    StoppedAtLine,
    StoppedWithoutLine,
    CoordinatorKilled,
    Resumed,
    LeasesOutwaited,
    // Nodes
    WaitedForBuddy,
    DeterminantsCarried,
    NeighboursDeterminantsCarried,
    HistoryTakenFromCarries,
    HistoryCutAtDependency,
    AgentLost,
    AgentLostAtStart,
    StoppedByUnusableHost,
    DamagedBaseHeldBack,
    MessagesLeftOutOfReplica,
    NeighboursMessagesLeftOut,
    NodeVanished,
    LeaseLapsed,
    NodeGivenUp,
    MovedFromCheckpoint,
    MovedFromBeginning,
    MovedToSurvivor,
    MovedAfterFinalize,
    FetchPutToSuccessor,
    LostMessageAskedFor,
    LostBodyAskedFor,
    FrameFromReplacedNode,
    ParcelFromReplacedAgent,
    ReplicaLost,
    NodesLostAtOnce,
    StoppedWithLinesOnLostDisk,
    ;
    ReceiptLost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks(BTreeMap<Mark, u64>);

impl Marks {
    pub fn hit(&mut self, mark: Mark) {
        *self.0.entry(mark).or_default() += 1;
    }

    pub fn count(&self, mark: Mark) -> u64 {
        self.0.get(&mark).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(&mark, count)| *self.0.entry(mark).or_default() += count);
    }
}
