//! Whether the coordinator may do what it does. A job goes back or stops only for a fault that has struck.

use dalsegno_core::Rank;
use dalsegno_recovery::coordinator::{Action, Cause, Ending, Event, Outcome, Requested, Stop};
use dalsegno_recovery::protocol::Order;

use super::disk::FakeDisk;
use super::world::World;
use super::{Mark, STOP_SIGNAL};

impl World {
    /// Comes before the action.
    pub fn judge(&mut self, action: &Action) {
        match action {
            Action::Note(Event::EpochEnded(ending)) => {
                let mark = self.explain(ending).unwrap_or_else(|| panic!("no fault explains {ending:?}"));
                self.site.marks.hit(mark);
            }
            Action::Say(words) if words.starts_with("a recovery line is given up") => {
                assert!(self.blames_disk(words), "{words}")
            }
            Action::Send(_, Order::Launch(..))
                if !std::mem::replace(&mut self.witness.has_launched, true) =>
            {
                let files = self
                    .agents
                    .iter()
                    .flat_map(|agent| agent.ranks.values())
                    .flat_map(|rank| rank.checkpoints.values());
                self.oracle.go_back(files.map(|file| &file.contents.1.ledger));
            }
            Action::Send(_, Order::LengthsStored(rank)) => {
                assert!(
                    self.folder.first_lengths.iter().any(|entry| entry.0 == *rank),
                    "a rank writes before its lengths are stored"
                )
            }
            Action::StartAgent { assignment, .. } if assignment.id.instance > 0 => {
                self.oracle.forget_block(&self.site.plan, assignment.id.block)
            }
            Action::PutBackOutput { line, .. } if line.as_ref().is_none_or(|line| line.clean) => {
                for (&rank, thread) in self.agents.iter().flat_map(|agent| &agent.ranks) {
                    let ledger =
                        thread.checkpoints.values().next().map(|file| file.contents.1.ledger.clone());
                    self.site.user_file.check(rank, &ledger.unwrap_or_default());
                }
            }
            Action::Exit(exit) if exit.stop.exit_code() == 0 => self.check_success(),
            _ => {}
        }
    }

    fn explain(&self, ending: &Ending) -> Option<Mark> {
        let (faults, plan, signals) = (&self.faults, &self.site.plan, &self.witness.signals);
        let struck_a_node = faults.nodes_struck > 0;
        let has_lost_lines = struck_a_node && !plan.shared_dir;
        // A rank that has come from elsewhere has only the one checkpoint.
        let has_lost_checkpoints =
            faults.damaged_checkpoints > usize::from(self.witness.epochs == 1 && !struck_a_node);
        let (is_explained, mark) = match ending {
            Ending::Stop(Stop::Ranks(Outcome::Success)) => (true, Mark::Success),
            Ending::Stop(Stop::Interrupted(signal) | Stop::InterruptedTwice(signal)) => {
                (signals.contains(signal), Mark::Interrupted)
            }
            Ending::Stop(Stop::Requested(Requested::AtLine(number))) => {
                let is_stored = self.folder.lines.last().is_some_and(|line| line.number == *number);
                (signals.contains(&STOP_SIGNAL) && is_stored, Mark::StoppedAtLine)
            }
            Ending::Stop(Stop::Requested(_)) => (signals.contains(&STOP_SIGNAL), Mark::StoppedWithoutLine),
            Ending::Stop(Stop::LinesOnLostNode(_)) => (has_lost_lines, Mark::StoppedWithLinesOnLostDisk),
            Ending::Stop(Stop::Failed(why)) if why.contains("cannot be started") => {
                (faults.nodes_struck > plan.nodes - plan.blocks.count(), Mark::StoppedByUnusableHost)
            }
            Ending::Stop(Stop::Failed(why)) => (self.blames_disk(why), Mark::StoppedByDiskFault),
            Ending::Stop(_) => return None,
            Ending::GoBack(Cause::Divergence, why, _) if why.contains("cannot be compared") => {
                (faults.nodes_struck > 1, Mark::ReceiptLost)
            }
            Ending::GoBack(Cause::Divergence, ..) => (!faults.salts.is_empty(), Mark::Divergence),
            Ending::GoBack(Cause::UnrepeatableLine, ..) => (!faults.salts.is_empty(), Mark::UnrepeatableLine),
            Ending::GoBack(Cause::Damage, why, _) => (
                self.blames_disk(why) || (why.contains("no checkpoint left") && has_lost_checkpoints),
                Mark::BackForDamage,
            ),
            Ending::GoBack(Cause::NoRestartPoint, ..) if plan.nodes == 1 => {
                (faults.killed_an_agent, Mark::AgentLost)
            }
            Ending::GoBack(Cause::NoRestartPoint, why, _) if why.contains("at the same time") => {
                (faults.nodes_struck > 1, Mark::NodesLostAtOnce)
            }
            Ending::GoBack(Cause::NoRestartPoint, ..) => (struck_a_node, Mark::ReplicaLost),
            Ending::LineUnusable(why) => {
                let is_damaged = faults.damaged_a_line || faults.damaged_checkpoints > 0;
                (is_damaged || has_lost_lines || self.blames_disk(why), Mark::LineUnusable)
            }
            Ending::LineTangled(_) => (false, Mark::LineUnusable),
            Ending::NotStarted(_) => (struck_a_node, Mark::AgentLostAtStart),
        };
        is_explained.then_some(mark)
    }

    fn blames_disk(&self, why: &str) -> bool {
        self.faults.damaged_a_disk && why.contains(FakeDisk::NAME)
    }

    /// Each round's view must have been printed once. Only a new epoch may take some back.
    fn check_success(&self) {
        assert!(self.faults.script.is_empty(), "the job ended before its schedule");
        let ledgers = self.oracle.check_ending(&self.site.plan);
        for (rank, ledger) in Rank::all(self.site.plan.size).zip(ledgers) {
            self.site.user_file.check(rank, ledger);
            let (text, mut standing, mut taken_back) =
                (String::from_utf8_lossy(&self.printed[rank.index()]), Vec::new(), 0);
            for (round, view) in text.lines().map(|line| line.split_once(' ').unwrap()) {
                let round = round.parse().unwrap();
                taken_back += usize::from(round != standing.len());
                standing.truncate(round);
                standing.push(view.parse::<u64>().unwrap());
            }
            assert!(
                standing == ledger.views && taken_back < self.witness.epochs,
                "output is missing, doubled or false: {text}"
            );
        }
    }
}
