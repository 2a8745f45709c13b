//! What a real rank's engine is made of.

use dalsegno_core::{Engine, Parts, Pause, Result};
use dalsegno_logging::PayloadWriter;
use dalsegno_recovery::Journal;
use dalsegno_transports::AnyTransport;

use crate::events::RingSink;
use crate::host::RankHost;

pub type RankEngine = Engine<RankParts>;

pub struct RankParts;

impl Parts for RankParts {
    type Transport = AnyTransport;
    type Log = PayloadWriter;
    type Replay = Journal<RingSink>;
    type Host = RankHost;

    #[inline(always)]
    fn snapshot(pause: Pause<'_, Self>) -> Result<bool> {
        crate::snapshots::take(pause)
    }
}
