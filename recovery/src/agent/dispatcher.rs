//! Handing the coordinator's orders to those whom they concern, and gathering the answers. It never waits.

use std::collections::BTreeMap;

use dalsegno_core::{Incarnation, Mail, Rank, Receipts, Seq};
use tracing::trace;

use super::due::DueWords;
use super::message::{Answer, Command, LineTask, LogTask, Message, Outbox, ReplicatorTask, UndoTask};
use crate::causal::{Carry, Publications};
use crate::image::RankImage;
use crate::line::{Copying, LineOrder};
use crate::link::Letter;
use crate::peer::PeerMessage;
use crate::protocol::{Left, Order, Replica, Report};

pub struct Dispatcher {
    out: Outbox,
    due: DueWords,
    publications: Publications,
    /// By the restart's serial number.
    restarts: BTreeMap<u64, Restart>,
    /// The line that is being cut, and the shares so far.
    cutting: Option<(u64, Vec<Copying>)>,
}

/// What the logs here hold for a restarted rank, as far as they have answered.
struct Restart {
    receiver: Rank,
    incarnation: Incarnation,
    counts: Vec<(Rank, Seq)>,
    receipts: Vec<(Rank, Receipts)>,
}

impl Dispatcher {
    pub fn new(out: Outbox, due: DueWords, publications: Publications) -> Self {
        Self { out, due, publications, restarts: BTreeMap::new(), cutting: None }
    }

    /// Comes before any order. The `images` are those that the block's ranks have come with, without their books.
    pub fn note_arrivals(&self, images: &[RankImage]) {
        let size = self.out.blocks.job_size();
        for (image, control) in images.iter().zip(self.due.controls()) {
            let Some((record, (book, _))) = image.record.as_ref().zip(control.books(size)) else { continue };
            for (sender, consumed) in &record.summary.consumed {
                book.note_lost(*sender, consumed.end());
            }
        }
    }

    pub fn handle_order(&mut self, order: Order) -> Vec<Message> {
        trace!(?order);
        match order {
            Order::Locate(addresses) => {
                for address in addresses {
                    self.out.post(Message::Located(address.clone()));
                    if address.id.instance > 0 {
                        self.command_all(&Command::Moved(address));
                    }
                }
            }
            Order::Buddy(replica) => self.change_buddy(replica),
            Order::Restarted { rank: receiver, incarnation, serial, needs_receipts } => {
                self.command_all(&Command::Letter(Letter::Restart { rank: receiver, incarnation, serial }));
                // What the dead incarnations were sent. The log servers tell of what is sent to the dead from here on.
                self.ask_all(|| LogTask::ReceiverRestarted { receiver, serial });
                let receipts =
                    if needs_receipts { self.collect_receipts(receiver, incarnation) } else { Vec::new() };
                self.restarts.insert(serial, Restart { receiver, incarnation, counts: Vec::new(), receipts });
            }
            Order::Collect { lost, next, has_buddy } => {
                self.command_all(&Command::Lost(lost));
                let report = Report::Collected { lost, carries: self.collect_carries(lost, &next) };
                // This block's own carries to the lost one are gone with its books.
                match self.out.ranks().next().filter(|_| has_buddy) {
                    Some(rank) => {
                        self.out.post(Message::LogServer(rank, LogTask::ReportWhenSafe(Box::new(report))))
                    }
                    None => self.out.report(report),
                }
            }
            Order::ShareNode => self.publications.share_node(),
            Order::Logged(entries) => self.out.send(
                entries
                    .into_iter()
                    .map(|(sender, receiver, count)| (receiver, PeerMessage::Logged { sender, count })),
            ),
            Order::PutBack => self.out.post(Message::UndoLog(UndoTask::PutBack)),
            Order::ForgetChanges(oldest) => self.out.post(Message::UndoLog(UndoTask::ForgetBefore(oldest))),
            Order::Launch(rank, launch) => self.command(rank, Command::Launch(launch)),
            Order::Noted(rank, number) => self.command(rank, Command::Noted(number)),
            Order::BeginPledging => self.command_all(&Command::BeginPledging),
            Order::LengthsStored(rank) => self.command(rank, Command::LengthsStored),
            Order::Kill(rank) => self.command(rank, Command::Kill),
            // The first supervisor records it for the whole block.
            Order::Input(bytes) => {
                self.command(Rank(self.out.blocks.range(self.out.block).start), Command::Input(bytes))
            }
            Order::Signal(signal) => self.command_all(&Command::Signal(signal)),
            Order::ReleaseFinalize => self.command_all(&Command::Letter(Letter::Mail(Mail::AllFinalizing))),
            Order::Census => self.command_all(&Command::Letter(Letter::Mail(Mail::Census))),
            Order::AnnounceRound => {
                self.due.announce_round();
                if self.out.blocks.count() > 1 {
                    self.out.report(Report::DueCalls(self.due.lead()));
                }
            }
            Order::MakeDue { call } => self.due.make_due(call),
            Order::BeginRound { pressed } => {
                self.due.begin_round();
                self.command_all(&Command::RoundBegun { pressed });
            }
            // They are obeyed whatever the dispatcher is doing.
            Order::Suspend | Order::Resume => {}
            // It concerns only the transports.
            Order::UseFabric(_) => {}
            Order::Hasten => self.due.hasten(),
            Order::ExceedDisk(rank) => self.out.post(Message::LogServer(rank, LogTask::ExceedDisk)),
            Order::Line(number, order) => self.handle_line_order(number, order),
            Order::KeepLines { kept, below } => {
                self.out.post(Message::LineWriter(LineTask::Keep { kept, below }))
            }
            Order::Finish(_) => {
                // The last output must not wait for a buddy, which is ending too.
                self.change_buddy(None);
                self.command_all(&Command::Stop);
            }
        }
        self.out.take()
    }

    pub fn handle_answer(&mut self, answer: Answer) -> Vec<Message> {
        let size = self.out.ranks().count();
        match answer {
            Answer::Counted { serial, sender, count } => {
                let Some(restart) = self.restarts.get_mut(&serial) else { return Vec::new() };
                restart.counts.push((sender, count));
                if restart.counts.len() == size
                    && let Some(Restart { receiver, incarnation, mut counts, receipts }) =
                        self.restarts.remove(&serial)
                {
                    counts.retain(|&(_, count)| count > 0);
                    self.out.report(Report::Logged {
                        receiver,
                        incarnation,
                        left: Left { counts, receipts },
                    });
                }
            }
            Answer::Cut(line, copying) => {
                self.cutting
                    .as_mut()
                    .filter(|(current, _)| *current == line)
                    .into_iter()
                    .zip([copying])
                    .for_each(|((_, shares), copying)| shares.push(*copying));
                if let Some((line, mut shares)) = self.cutting.take_if(|(_, shares)| shares.len() == size) {
                    shares.sort_by_key(|copying| copying.image.rank);
                    self.out.post(Message::LineWriter(LineTask::Store(line, shares)));
                }
            }
        }
        self.out.take()
    }

    fn collect_receipts(&self, sender: Rank, incarnation: Incarnation) -> Vec<(Rank, Receipts)> {
        let (ranks, size) = (self.out.blocks.ranks(self.out.block), self.out.blocks.job_size());
        let books = ranks.zip(self.due.controls()).filter_map(|(rank, its)| Some((rank, its.books(size)?.0)));
        books.filter_map(|(rank, book)| Some((rank, book.collect(sender, incarnation)?))).collect()
    }

    /// The ranks take no more of the lost block's messages, whose carries would be missed.
    fn collect_carries(&self, lost: usize, next: &[Incarnation]) -> Vec<Carry> {
        let (blocks, mut carries) = (&self.out.blocks, Vec::new());
        for (receipts, book) in
            self.due.controls().iter().filter_map(|control| control.books(blocks.job_size()))
        {
            for (sender, &incarnation) in blocks.ranks(lost).zip(next) {
                receipts.close(sender, incarnation);
                carries.extend(book.collect(sender));
            }
        }
        vec![Carry::merge(&carries)]
    }

    fn handle_line_order(&mut self, line: u64, order: LineOrder) {
        match order {
            LineOrder::Pin => self.command_all(&Command::Pin(line)),
            LineOrder::Hold => self.ask_all(|| LogTask::Hold(line)),
            LineOrder::Copy { shares, clean } => {
                self.cutting = Some((line, Vec::new()));
                for share in shares {
                    self.out.post(Message::LogServer(
                        share.rank,
                        LogTask::Cut { line, share: Box::new(share), clean },
                    ));
                }
            }
            LineOrder::Release => {
                self.cutting = None;
                self.ask_all(|| LogTask::Release);
                self.command_all(&Command::Unpin);
            }
        }
    }

    /// Whatever an earlier buddy holds is of no use from here on.
    fn change_buddy(&mut self, replica: Option<Replica>) {
        if self.out.blocks.count() > 1 {
            self.command_all(&Command::Buddy(replica.map(|replica| replica.generation)));
            self.ask_all(|| LogTask::Buddy(replica.map(|replica| (replica.buddy.block, replica.generation))));
            self.out.post(Message::Replicator(ReplicatorTask::Buddy(replica)));
        }
    }

    fn command(&mut self, rank: Rank, command: Command) {
        self.out.post(Message::Supervisor(rank, command));
    }

    fn command_all(&mut self, command: &Command) {
        self.out.ranks().for_each(|rank| self.command(rank, command.clone()));
    }

    fn ask_all(&mut self, task: impl Fn() -> LogTask) {
        self.out.ranks().for_each(|rank| self.out.post(Message::LogServer(rank, task())));
    }
}
