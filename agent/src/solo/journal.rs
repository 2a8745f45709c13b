//! Answering the journals of a replay's processes. None of them may change a file.

use std::path::PathBuf;

use dalsegno_logging::checkpoint_file;
use dalsegno_os::clock::wall_time;
use dalsegno_recovery::RestartPoint;
use dalsegno_recovery::enrolment::{Enrolment, Failure, Question, Role};
use rustix::process::Pid;

use crate::connection::Connection;
use crate::journals::{self, EarlySearch, Journals, SharedBoard};
use crate::{EarlyClocks, KeptLogs, KeptRank, Result};

pub(super) struct KeptJournal {
    journals: Journals,
    board: SharedBoard,
    settings: Enrolment,
    unrecorded: Vec<PathBuf>,
}

impl KeptJournal {
    pub fn new(
        logs: &KeptLogs,
        rank: &KeptRank,
        from: RestartPoint,
        unrecorded: Vec<PathBuf>,
    ) -> Result<Self> {
        let mut search = EarlySearch::default();
        rank.batches().try_for_each(|batch| batch.map(|batch| search.take(&batch.bytes)))?;
        let readings =
            EarlyClocks::of_file(&std::fs::read(logs.dir.early_clocks(rank.rank)).unwrap_or_default())
                .readings();
        let settings = Enrolment {
            from,
            snapshot: from.snapshot().map(|number| checkpoint_file::path(&logs.dir.rank(rank.rank), number)),
            readings,
            is_read_only: true,
            ignores_payloads: true,
            code_may_differ: true,
            ..Enrolment::default()
        };
        let board = SharedBoard::create(1)?;
        board.board.of(0).inspect(|notices| notices.begin(Some(wall_time())));
        Ok(Self { journals: Journals::import(search)?, board, settings, unrecorded })
    }

    /// Returns why the replay cannot go on, if that is what the process has to say.
    pub fn answer(&mut self, mut link: Connection, process: Pid) -> Result<Option<(String, Connection)>> {
        let enrolled = match journals::hear(&mut link) {
            Some(Question::Enrol { program, is_joining, .. }) => {
                // A debugger may run the program again.
                self.journals.begin_again_with(program);
                self.journals.enrol(process, program, is_joining, self.settings.clone())?
            }
            Some(Question::Role) => None,
            Some(Question::Failed(Failure::Diverged(how))) => return Ok(Some((how.words, link))),
            Some(Question::Failed(Failure::Unrepeatable(why) | Failure::Damaged(why))) => {
                return Ok(Some((why, link)));
            }
            _ => return Ok(None),
        };
        let identity = |stream| rustix::fs::stat(stream).map(|status| (status.st_dev, status.st_ino));
        let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().flat_map(identity).collect();
        let (role, descriptors) = enrolled.unwrap_or((Role::Wrapper { streams }, &[]));
        self.board.answer(link, 0, (&self.unrecorded, None), role, descriptors).map(|()| None)
    }
}
