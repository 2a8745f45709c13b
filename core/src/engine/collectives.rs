//! The calls that plan a collective, and run it at once or start it in the background.

use super::Engine;
use crate::collective::close_done;
use crate::{Combine, Group, Parts, Plan, RequestId, Result, Tag};

impl<P: Parts> Engine<P> {
    /// An empty plan, to be given one collective and then run or started.
    #[inline(always)]
    pub fn plan<'a>(&mut self, group: &'a Group) -> Plan<'a> {
        Plan::new(group, self.collectives.spare.take().unwrap_or_default())
    }

    /// Runs a collective to its end.
    #[inline(never)]
    pub fn run(&mut self, plan: Plan<'_>, combine: &mut dyn Combine) -> Result<()> {
        let mut schedule = plan.schedule;
        schedule.tag = schedule.kind as Tag;
        self.call(
            #[inline(always)]
            |engine| {
                while !schedule.is_over() {
                    engine.collectives.play_round(&mut engine.progress, &mut schedule, combine, false)?;
                    if engine.collectives.is_running() {
                        engine.collectives.repeat_advances(&mut engine.progress)?;
                    }
                    while let Some(open) = close_done(engine.requests_mut(), &mut schedule)? {
                        engine.await_done(open)?;
                    }
                }
                Ok(())
            },
        )?;
        self.collectives.spare.insert(schedule).clear()
    }

    /// Starts a collective, which goes on whenever a call waits or polls. Every member must start
    /// those of one communicator in the same order.
    pub fn start(&mut self, plan: Plan<'_>, combine: Box<dyn Combine>) -> Result<RequestId> {
        self.check_room(0)?;
        self.call(|engine| engine.collectives.start(&mut engine.progress, plan.schedule, combine))
    }

    /// The communicator will start no more collectives.
    pub fn forget(&mut self, group: &Group) {
        self.collectives.tags.remove(&group.collective_context());
    }
}
