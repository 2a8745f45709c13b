//! The calls that plan a collective, and run it at once or start it in the background.

use super::Engine;
use crate::collective::close_done;
use crate::{Combine, Context, Error, Group, Parts, Persistent, Plan, RequestId, Result, Tag};

impl<P: Parts> Engine<P> {
    /// An empty plan, to be given one collective and then run or started.
    #[inline(always)]
    pub fn plan<'a>(&mut self, group: &'a Group) -> Plan<'a> {
        Plan::new(group, self.algorithms, self.background.collectives.spare.take().unwrap_or_default())
    }

    /// Runs a collective to its end. If it is interrupted, its plan is left in `suspended`, to be run again.
    #[inline(never)]
    pub(crate) fn run<'a>(
        &mut self,
        mut plan: Plan<'a>,
        combine: &mut dyn Combine,
        suspended: &mut Option<Plan<'a>>,
    ) -> Result<()> {
        let schedule = &mut *plan.schedule;
        schedule.tag = schedule.label.unwrap_or(schedule.kind as Tag);
        let result = self.call(
            #[inline(always)]
            |engine| loop {
                while let Some(open) = close_done(engine.requests_mut(), schedule)? {
                    engine.await_done(open)?;
                }
                if schedule.is_over() {
                    return Ok(());
                }
                engine.background.collectives.play_round(&mut engine.progress, schedule, combine, false)?;
                engine.background.repeat(&mut engine.progress)?;
            },
        );
        match result {
            Ok(()) => self.background.collectives.spare.insert(plan.schedule).clear(),
            Err(error) => {
                *suspended = (error == Error::Interrupted).then_some(plan);
                Err(error)
            }
        }
    }

    /// Starts a collective, which goes on whenever a call waits or polls. Every member must start
    /// those of one communicator in the same order.
    pub fn start(&mut self, plan: Plan<'_>, combine: Box<dyn Combine>) -> Result<RequestId> {
        self.check_room(0)?;
        let work = self.background.collectives.prepare(plan.schedule, combine);
        self.call(|engine| engine.background.collectives.start(&mut engine.progress, work, None))
    }

    /// It takes its place in that order now, and may then be started in any.
    pub fn prepare(&mut self, plan: Plan<'_>, combine: Box<dyn Combine>) -> Persistent {
        self.background.collectives.prepare(plan.schedule, combine).into()
    }

    pub fn start_again(&mut self, collective: &Persistent) -> Result<RequestId> {
        self.check_room(0)?;
        self.call(|engine| engine.background.collectives.start_again(&mut engine.progress, collective))
    }

    /// A context that no other rank will ever choose, so that it needs no agreement.
    pub fn own_context(&mut self) -> Result<Context> {
        self.contexts.take_own(self.rank(), self.size())
    }

    /// The communicator will start no more collectives.
    pub fn forget(&mut self, group: &Group) {
        self.background.collectives.tags.remove(&group.collective_context());
    }
}
