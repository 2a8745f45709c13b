//! `dalsegno log show`.

use std::fmt::Write as _;
use std::io::{self, Write};

use clap::ArgMatches;
use dalsegno_agent::{JobDir, KeptRank};
use dalsegno_core::{Context, Event, Rank, Tag};
use dalsegno_launcher::console::say;
use dalsegno_launcher::failure::{Failure, OWN_FAILURE, Result};
use dalsegno_logging::{EVENT_SIZE, Records, StoredPiece, decode_event};
use dalsegno_process::Narrator;

use crate::inspect::finding;

/// Of each payload.
const SHOWN_BYTES: usize = 16;

struct Listing {
    rank: Option<Rank>,
    peer: Option<Rank>,
    tag: Option<Tag>,
    met_damage: bool,
}

pub fn show(dir: &JobDir, matches: &ArgMatches) -> Result<u8> {
    let logs = finding::logs(dir)?;
    let rank =
        |option| matches.get_one(option).map(|&rank| finding::check_rank(&logs, option, rank)).transpose();
    let (rank, peer, tag) = (rank("rank")?, rank("peer")?, matches.get_one("tag").copied());
    let mut listing = Listing { rank, peer, tag, met_damage: false };
    finding::shortcomings(&logs).into_iter().for_each(say);
    let mut out = io::stdout().lock();
    let printed = if matches.get_flag("events") {
        let mut wanted = logs.ranks.values().filter(|kept| rank.is_none_or(|rank| rank == kept.rank));
        writeln!(out, " rank      event  what")
            .and_then(|()| wanted.try_for_each(|kept| listing.print_events(kept, &mut out)))
    } else {
        writeln!(out, " from     to    message         tag  communicator       bytes  payload")
            .and_then(|()| logs.ranks.values().try_for_each(|kept| listing.print_messages(kept, &mut out)))
    };
    match printed {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::own(format!("cannot print: {cause}")))
        }
        _ => Ok(if listing.met_damage { OWN_FAILURE } else { 0 }),
    }
}

impl Listing {
    fn print_messages(&mut self, kept: &KeptRank, out: &mut impl Write) -> io::Result<()> {
        let mut buffer = Vec::new();
        for segment in kept.segments(|receiver| self.wants_ends(kept.rank, receiver)) {
            let mut text = String::new();
            kept.survey(&segment, &mut buffer, |piece| match piece {
                Err(damage) | Ok(StoredPiece { damage: Some(damage), .. }) => self.complain(damage),
                Ok(StoredPiece { receiver, envelope, start, bytes, .. }) => {
                    let (context, tag) = (envelope.context, envelope.tag);
                    if start.offset == 0
                        && self.wants_ends(kept.rank, receiver)
                        && self.wants_tag(context, tag)
                    {
                        let tag = if context.is_collective() { "collective".into() } else { tag.to_string() };
                        let (from, to, seq, len) = (kept.rank, receiver, envelope.seq, envelope.len);
                        let communicator = context.communicator();
                        let _ = write!(
                            text,
                            "{from:>5}  {to:>5}  {seq:>9}  {tag:>10}  {communicator:>12}  {len:>10} "
                        );
                        bytes.iter().take(SHOWN_BYTES).for_each(|byte| _ = write!(text, " {byte:02x}"));
                        text += if len > SHOWN_BYTES as u64 { " ..\n" } else { "\n" };
                    }
                }
            });
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn print_events(&mut self, kept: &KeptRank, out: &mut impl Write) -> io::Result<()> {
        let (mut records, mut narrator) = (Records::default(), Narrator::default());
        for batch in kept.batches() {
            let Ok(batch) = batch.map_err(|damage| self.complain(damage)) else { return Ok(()) };
            let events = batch.bytes.as_chunks::<EVENT_SIZE>().0.iter().map(|&bytes| decode_event(bytes));
            let mut text = String::new();
            for (number, event) in (batch.first..).zip(events) {
                let _ = match event.filter(|event| self.wants_event(event)) {
                    Some(Event::Misses { count: count @ 2.. }) => {
                        writeln!(text, "{:>5}  {number:>9}  {count} polls that found nothing", kept.rank)
                    }
                    Some(part @ (Event::Calls { .. } | Event::Chunk(_))) => {
                        let lines = records.take(part).map(|(_, record)| narrator.describe(&record));
                        lines.into_iter().flatten().try_for_each(|line| {
                            writeln!(text, "{:>5}  {number:>9}  {}", kept.rank, line.escape_debug())
                        })
                    }
                    Some(event) => writeln!(text, "{:>5}  {number:>9}  {event}", kept.rank),
                    None => Ok(()),
                };
            }
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn wants_ends(&self, from: Rank, to: Rank) -> bool {
        let fits = |one, other| {
            self.rank.is_none_or(|rank| rank == one) && self.peer.is_none_or(|peer| peer == other)
        };
        fits(from, to) || fits(to, from)
    }

    fn wants_tag(&self, context: Context, tag: Tag) -> bool {
        self.tag.is_none_or(|wanted| wanted == tag && !context.is_collective())
    }

    /// Only a send's event has a tag.
    fn wants_event(&self, event: &Event) -> bool {
        let (peer, has_tag) = match *event {
            Event::Send { call, .. } | Event::Begin { call } => {
                (Some(call.to), self.wants_tag(call.context, call.tag))
            }
            Event::Matched { source: peer, .. }
            | Event::Probed { source: peer, .. }
            | Event::Served { source: peer, .. }
            | Event::Acked { to: peer, .. } => (Some(peer), self.tag.is_none()),
            _ => (None, self.tag.is_none()),
        };
        has_tag && self.peer.is_none_or(|wanted| Some(wanted) == peer)
    }

    fn complain(&mut self, damage: impl std::fmt::Display) {
        self.met_damage = true;
        say(damage);
    }
}
