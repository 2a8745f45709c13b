//! Finding where a repeated send differs from the message in the log.

use dalsegno_core::{Incarnation, Rank, Seq, View};
use dalsegno_recovery::divergence::{Difference, Medium};
use dalsegno_recovery::link::{Letter, Request};

use crate::host::RankHost;

/// `None` if the log no longer has the message.
pub(crate) fn find(host: &mut RankHost, to: Rank, seq: Seq, payload: &View) -> Option<Difference> {
    let (mut origin, mut offset, mut stage) = (Incarnation::default(), 0, Vec::new());
    while offset < payload.len() {
        let answer = host.ask(&Request::Sent { to, seq, origin, offset: offset as u64 }).ok()?;
        let Letter::Sent(Some((by, before))) = answer else { return None };
        let end = Some(payload.len().min(offset + before.len())).filter(|&end| end > offset)?;
        let now = payload.gather(offset..end, &mut stage);
        if let Some(difference) = Difference::find(Medium::Message, offset as u64, &before, now) {
            return Some(difference);
        }
        (origin, offset) = (by, end);
    }
    None
}
