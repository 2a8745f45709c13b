//! The node's catalog, in RocksDB: what is small and must be looked up or changed atomically.
//!
//! A key is a kind byte followed by big-endian numbers, so that RocksDB's order is theirs.
//!
//! | kind | numbers | value |
//! |---|---|---|
//! | `j` | | the job's description |
//! | `s` | sender, receiver, end of the span (message, offset) | a span on disk |
//! | `e` | rank, first event | a sealed batch of events |
//! | `c` | rank, number | a checkpoint's record |
//! | `h` | rank, incarnation | how that incarnation ended |
//! | `f` | rank | where its logs end, once all that was in memory is on disk |

mod reading;

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use dalsegno_core::{Algorithms, Incarnation, Rank, Seq};
use dalsegno_logging::{Cursor, DiskSpan, EventArchive, Geometry, LOG_FORMAT, LogError, SpanIndex};
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::{Life, codec};
use dalsegno_transports::Reach;
use rocksdb::{DB, DBCompressionType, Direction, IteratorMode, LogLevel, Options, WriteBatch};
use serde::{Deserialize, Serialize};

use crate::error::During;
use crate::{AgentConfig, AgentError, Result};

/// Changes whenever a key or a value does.
const CATALOG_FORMAT: u32 = 2;

#[derive(Clone)]
pub(crate) struct Catalog {
    db: Arc<DB>,
}

/// The formats come first, so that any version can read them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    catalog_format: u32,
    log_format: u32,
    pub size: usize,
    pub geometry: Geometry,
    pub reach: Reach,
    pub early_completion: bool,
    /// Format 1 ends before this.
    pub algorithms: Algorithms,
}

/// Where a rank's logs end.
#[derive(Serialize, Deserialize)]
pub struct Closing {
    /// How many messages it sent to each receiver.
    pub whole: Vec<(Rank, Seq)>,
    pub events: u64,
}

impl Catalog {
    pub fn create(dir: &Path, config: &AgentConfig, geometry: Geometry) -> Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_error_if_exists(true);
        options.set_compression_type(DBCompressionType::None);
        options.set_write_buffer_size(8 << 20);
        options.set_log_level(LogLevel::Warn);
        options.set_max_open_files(64);
        options.set_max_file_opening_threads(1);
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        // A failure here is no damage: it says nothing against the line that the job starts from.
        let db = DB::open(&options, dir).map_err(io::Error::other).on_file("create", dir)?;
        let catalog = Self { db: Arc::new(db) };
        catalog.describe(config, geometry, false).map(|()| catalog)
    }

    pub fn describe(&self, config: &AgentConfig, geometry: Geometry, uses_verbs: bool) -> Result<()> {
        let job = JobRecord {
            catalog_format: CATALOG_FORMAT,
            log_format: LOG_FORMAT,
            size: config.blocks.job_size(),
            geometry,
            reach: config.reach(uses_verbs),
            early_completion: config.early_completion,
            algorithms: config.algorithms,
        };
        let written = self.db.put(key(b'j', &[]), self.encode(&job)?);
        written.map_err(io::Error::other).on_file("write", self.db.path())
    }

    pub fn of_rank(&self, rank: Rank) -> RankCatalog {
        RankCatalog { catalog: self.clone(), rank: rank.0.into() }
    }

    fn put(&self, key: &[u8], value: &impl Serialize) -> Result<()> {
        self.db.put(key, self.encode(value)?).map_err(|cause| self.failed(cause))
    }

    fn encode(&self, value: &impl Serialize) -> Result<Vec<u8>> {
        codec::encode(value).map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: impl Display) -> AgentError {
        AgentError::Catalog { path: self.db.path().into(), cause: cause.to_string() }
    }
}

/// One rank's entries.
#[derive(Clone)]
pub(crate) struct RankCatalog {
    catalog: Catalog,
    rank: u64,
}

impl RankCatalog {
    /// Makes a checkpoint exist.
    pub fn commit_checkpoint(&self, record: &Record) -> Result<()> {
        self.catalog.put(&key(b'c', &[self.rank, record.summary.number]), record)
    }

    pub fn forget_checkpoint(&self, number: u64) -> Result<()> {
        self.catalog.db.delete(key(b'c', &[self.rank, number])).map_err(|cause| self.catalog.failed(cause))
    }

    pub fn record_life(&self, incarnation: Incarnation, life: &Life) -> Result<()> {
        self.catalog.put(&key(b'h', &[self.rank, incarnation.0.into()]), life)
    }

    pub fn close(&self, closing: &Closing) -> Result<()> {
        self.catalog.put(&key(b'f', &[self.rank]), closing)
    }

    fn span_key(&self, receiver: Rank, end: Cursor) -> Vec<u8> {
        key(b's', &[self.rank, receiver.0.into(), end.seq, end.offset])
    }

    fn failed(&self, cause: impl Display) -> LogError {
        LogError::Index(self.catalog.failed(cause).to_string())
    }
}

impl SpanIndex for RankCatalog {
    fn update(&mut self, remove: &[DiskSpan], insert: &[DiskSpan]) -> dalsegno_logging::Result<()> {
        let mut batch = WriteBatch::default();
        for DiskSpan { span, .. } in remove {
            batch.delete(self.span_key(span.receiver, span.end));
        }
        for entry in insert {
            let value = codec::encode(entry).map_err(|cause| self.failed(cause))?;
            batch.put(self.span_key(entry.span.receiver, entry.span.end), value);
        }
        self.catalog.db.write(batch).map_err(|cause| self.failed(cause))
    }

    fn scan(
        &self,
        receiver: Rank,
        cursor: Cursor,
        visit: &mut dyn FnMut(DiskSpan) -> bool,
    ) -> dalsegno_logging::Result<()> {
        let prefix = key(b's', &[self.rank, receiver.0.into()]);
        let first = self.span_key(receiver, Cursor { offset: cursor.offset.saturating_add(1), ..cursor });
        for entry in self.catalog.db.iterator(IteratorMode::From(&first, Direction::Forward)) {
            let (key, value) = entry.map_err(|cause| self.failed(cause))?;
            if !key.starts_with(&prefix) || !visit(codec::decode(&value).map_err(|cause| self.failed(cause))?)
            {
                break;
            }
        }
        Ok(())
    }
}

impl EventArchive for RankCatalog {
    fn put(&mut self, first: u64, sealed: Vec<u8>) -> dalsegno_logging::Result<()> {
        self.catalog.db.put(key(b'e', &[self.rank, first]), sealed).map_err(|cause| self.failed(cause))
    }

    fn get(&self, first: u64) -> dalsegno_logging::Result<Option<Vec<u8>>> {
        self.catalog.db.get(key(b'e', &[self.rank, first])).map_err(|cause| self.failed(cause))
    }

    fn delete(&mut self, first: u64) -> dalsegno_logging::Result<()> {
        self.catalog.db.delete(key(b'e', &[self.rank, first])).map_err(|cause| self.failed(cause))
    }
}

fn key(kind: u8, numbers: &[u64]) -> Vec<u8> {
    std::iter::once(kind).chain(numbers.iter().flat_map(|number| number.to_be_bytes())).collect()
}
