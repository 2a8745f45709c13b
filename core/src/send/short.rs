//! The fast path of a short message.

use super::carry;
use crate::pml::Queued;
use crate::progress::Progress;
use crate::{
    Context, Envelope, Event, Frame, Header, Host, Location, Log, Milestone, Parts, Rank, Replay, Result,
    Run, SendCall, Tag, Transport, Written,
};

/// Logs and pushes a short message that nothing holds up, so that its send needs no request.
#[inline(always)]
pub(crate) fn try_push(
    progress: &mut Progress<impl Parts>,
    payload: Option<Run>,
    to: Rank,
    context: Context,
    tag: Tag,
) -> Result<bool> {
    let Some(payload) = payload else { return Ok(false) };
    let (pml, bytes) = (&mut progress.pml, payload.bytes());
    let (Some(peer), len) = (pml.endpoint.peers.get_mut(to), bytes.len() as u64) else { return Ok(false) };
    let outbound = &mut peer.outbound;
    let is_routine = bytes.len() <= peer.limits.eager_limit
        && pml.pusher.early_completion
        && outbound.next >= outbound.logged_earlier.max(outbound.receipts.end())
        && outbound.queue.is_empty()
        && outbound.throttle.can_pass(len)
        && !pml.endpoint.host.has_mail()
        && !pml.endpoint.history.is_replaying();
    if !is_routine {
        return Ok(false);
    }
    let seq = outbound.next;
    let envelope = Envelope { seq, context, tag, len };
    if let Some(log) = &mut pml.endpoint.log {
        if !(log.stores_at_once() && log.reserve(bytes.len())) {
            return Ok(false);
        }
        let Written { location, crc, .. } = log.write(to, &envelope, 0, 0, bytes);
        let call = SendCall { to, context, tag, len, synchronous: false };
        if pml.matcher.expects_orders {
            pml.endpoint.history.replay.note_choice();
        }
        pml.endpoint.history.replay.record(Event::Send { call, digest: crc })?;
        let carried = pml.endpoint.history.replay.release(to, outbound.drops, peer.limits.longest_frame())?;
        log.commit();
        outbound.logged = seq + 1;
        if let Some(carried) = carried {
            carry::send_ahead(progress, to, seq, carried)?;
        }
        push_logged(progress, to, (envelope, crc), (location, bytes))?;
    } else {
        let header = Header::new(pml.endpoint.incarnation, Frame::Eager { envelope, crc: 0 });
        if to == pml.endpoint.me
            || !progress.transport.is_always_flushed(to)
            || !progress.transport.send(to, &header, bytes)?
        {
            return Ok(false);
        }
    }
    let endpoint = &mut progress.pml.endpoint;
    let outbound = &mut endpoint.peers[to].outbound;
    outbound.next += 1;
    outbound.throttle.charge(seq, len);
    if !(outbound.queue.is_empty() && progress.transport.is_flushed(to)) {
        endpoint.peers.mark_busy(to);
    }
    endpoint.host.milestone(Milestone::Send);
    Ok(true)
}

/// It is queued if it cannot go at once.
#[inline(always)]
fn push_logged(
    progress: &mut Progress<impl Parts>,
    to: Rank,
    (envelope, crc): (Envelope, u32),
    (location, bytes): (Location, &[u8]),
) -> Result<()> {
    let (endpoint, frame) = (&mut progress.pml.endpoint, Frame::Eager { envelope, crc });
    let (header, queue) = (Header::new(endpoint.incarnation, frame), &mut endpoint.peers[to].outbound.queue);
    if queue.is_empty() && progress.transport.send_logged(to, &header, bytes, location)? {
        endpoint.log.iter().for_each(|log| log.expect(bytes.len()));
    } else {
        queue.push_back((envelope.seq, Queued::Logged(frame, location, bytes.len())));
    }
    Ok(())
}
