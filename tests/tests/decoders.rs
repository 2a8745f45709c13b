//! No bytes make a decoder panic or allocate without a bound, and a checksum lets no changed ones pass.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use dalsegno_core::{Context, Envelope, Event, Header, Incarnation, Rank, SeqSet};
use dalsegno_logging::checkpoint_file;
use dalsegno_logging::{
    Cursor, DiskFile, DiskSpan, EVENT_SIZE, EventBatch, Geometry, LogMemory, LoosePiece, PayloadStore,
    Storage, decode_event, encode_event,
};
use dalsegno_os::{Extent, SharedFile};
use dalsegno_recovery::Life;
use dalsegno_recovery::checkpoint::{LibraryState, Record, SavedState, Summary};
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::image::{Item, RankImage};
use dalsegno_recovery::line::{LineOrder, LineReport, Manifest, Share};
use dalsegno_recovery::link::{Letter, Past, Request, Welcome};
use dalsegno_recovery::output::{OutputMark, OutputReport, Stream};
use dalsegno_recovery::protocol::{Order, RankReport, Report};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that a few hundred bytes may make a decoder ask for at once.
const BOUND: usize = 4 << 20;

struct Measuring;

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[track_caller]
fn bounded<T>(decode: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let decoded = decode();
    assert!(LARGEST.get() <= BOUND, "{} bytes were asked for", LARGEST.get());
    decoded
}

fn config() -> Config {
    let cases = std::env::var("FUZZ_CASES").map_or(500, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Mostly small numbers and the marks of long ones, which get deep into a message.
fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![4 => 0..3u8, 2 => 0..24u8, 1 => 251..=253u8, 1 => any::<u8>()], 0..most)
}

#[derive(Clone, Debug)]
struct Mutation {
    at: Index,
    over: Vec<u8>,
    cut: Option<Index>,
}

impl Mutation {
    fn of(&self, whole: &[u8]) -> Vec<u8> {
        let mut changed = whole.to_vec();
        changed[self.at.index(whole.len())..].iter_mut().zip(&self.over).for_each(|(old, new)| *old = *new);
        changed.truncate(self.cut.map_or(usize::MAX, |cut| cut.index(whole.len())));
        changed
    }
}

fn mutation() -> impl Strategy<Value = Mutation> {
    (any::<Index>(), bytes(10), prop::option::weighted(0.2, any::<Index>()))
        .prop_map(|(at, over, cut)| Mutation { at, over, cut })
}

/// Whatever is accepted is a value that survives another round.
fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    if let Ok(value) = bounded(|| codec::decode::<T>(bytes)) {
        codec::decode::<T>(&codec::encode(&value).unwrap()).unwrap();
    }
    let _ = bounded(|| Unframer::default().read_from::<T>(bytes));
}

fn decode_as_everything(bytes: &[u8]) {
    let decoders = [
        decode::<Order>,
        decode::<Report>,
        decode::<Request>,
        decode::<Letter>,
        decode::<Welcome<u64>>,
        decode::<Past>,
        decode::<Manifest>,
        decode::<Item>,
        decode::<Record>,
        decode::<DiskSpan>,
        decode::<Life>,
    ];
    decoders.iter().for_each(|decode| decode(bytes));
}

fn piece(seq: u64, len: usize) -> LoosePiece {
    let envelope = Envelope { seq, context: Context(0), tag: 3, len: len as u64 };
    LoosePiece { receiver: Rank(1), envelope, offset: 0, crc_before: 0, bytes: vec![seq as u8 + 1; len] }
}

fn samples() -> Vec<Vec<u8>> {
    let mut consumed = SeqSet::default();
    [0, 1, 5, 900].into_iter().for_each(|seq| consumed.insert(seq));
    let summary = Summary { consumed: vec![(Rank(1), consumed.clone())], ..Summary::default() };
    let record = Record { summary: summary.clone(), input: 7 };
    let image = RankImage {
        record: Some(record.clone()),
        files: vec![("log".into(), summary.digest)],
        ..RankImage::beginning(Rank(0))
    };
    let shares = vec![Share { rank: Rank(0), record, receivers: vec![(Rank(1), 2, consumed)] }];
    let output =
        vec![[OutputMark::default(), OutputMark { unfinished: b"half".into(), ..OutputMark::default() }]];
    let encoded = [
        codec::encode(&Manifest { ranks: vec![image.clone()], output, ..Manifest::default() }),
        codec::encode(&Order::Line(1, LineOrder::Copy { shares, clean: true })),
        codec::encode(&Report::Line(1, Rank(0), LineReport::Stored(Box::new(image)))),
        codec::encode(&Report::Rank(
            Rank(0),
            RankReport::Output(OutputReport::Written(Stream::Out, b"text".into())),
        )),
        codec::encode(&Request::Checkpoint { summary, cost: Default::default(), unused_input: 1 }),
        codec::encode(&Item::Piece(Rank(0), piece(0, 20))),
        codec::encode(&Item::Events { rank: Rank(0), first: 4, bytes: encode_event(Event::Restore).into() }),
    ];
    encoded.map(Result::unwrap).into()
}

/// Reads back a log whose file has been changed.
fn read_back(path: &Path, mutation: &Mutation) {
    let geometry = Geometry { segment_size: 4096, segments: 4, events: 16 };
    let (pool, ledger) = (geometry.pool_size(), geometry.ledger_size());
    let extent = Extent::first(pool + ledger);
    let all = SharedFile::create("log", extent.end()).unwrap().map(extent).unwrap();
    let memory = LogMemory::new(geometry, all.part(pool, ledger), all.part(0, pool));
    let disk = DiskFile::create(path, geometry.segment_size).unwrap();
    let mut store = PayloadStore::new(Rank(0), memory, Storage::Buffered, disk, BTreeMap::new());
    let (pieces, mut importer): (Vec<_>, _) =
        ((0..30).map(|seq| piece(seq, seq as usize)).collect(), store.importer());
    pieces.iter().for_each(|piece| store.import(&mut importer, piece).unwrap());
    store.end_import(importer, &[(Rank(1), 30)]).unwrap();
    store.flush().unwrap();
    let whole = std::fs::read(path).unwrap();
    let changed = mutation.of(&whole);
    std::fs::write(path, &changed).unwrap();
    for piece in &pieces {
        let seq = piece.envelope.seq;
        match bounded(|| store.read_messages(Rank(1), seq, 100)) {
            Ok(read) => {
                assert_eq!((read[0].envelope, read[0].payload.as_ref()), (piece.envelope, Some(&piece.bytes)))
            }
            Err(_) => assert_ne!(changed, whole),
        }
        let body = bounded(|| store.read_body(Rank(1), seq, Incarnation(0), 0));
        assert!(body.map_or(changed != whole, |body| body.bytes == piece.bytes));
    }
    let exported = bounded(|| store.export(Rank(1), &mut Cursor::start_of(0), 30, |_| true));
    assert!(exported.map_or(changed != whole, |exported| pieces.starts_with(&exported)));
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn frames(kind in 0..16u8, mut bytes: [u8; Header::SIZE]) {
        bytes[..2].copy_from_slice(&[kind, 0]);
        let header: Header = dalsegno::bytemuck::pod_read_unaligned(&bytes);
        if let Some(frame) = header.frame() {
            prop_assert_eq!(Header::new(header.sender(), frame).frame(), Some(frame));
        }
    }

    #[test]
    fn events(bytes: [u8; EVENT_SIZE]) {
        if let Some(event) = decode_event(bytes) {
            prop_assert_eq!(decode_event(encode_event(event)), Some(event));
        }
    }

    #[test]
    fn batches(first: u64, bytes in bytes(200), mutation in mutation()) {
        prop_assert!(bounded(|| EventBatch::open(&bytes)).is_err());
        let whole = EventBatch { first, bytes }.seal();
        let changed = mutation.of(&whole);
        prop_assert_eq!(bounded(|| EventBatch::open(&changed)).is_ok(), changed == whole);
    }

    #[test]
    fn messages_manifests_and_items(bytes in bytes(200), mutation in mutation()) {
        decode_as_everything(&bytes);
        samples().iter().for_each(|sample| decode_as_everything(&mutation.of(sample)));
    }

    #[test]
    fn records(mutation in mutation()) {
        read_back(&tempfile::tempdir().unwrap().path().join("payloads"), &mutation);
    }

    #[test]
    fn checkpoint_files(state in bytes(20), mutation in mutation()) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let files = vec![("results".into(), 5)];
        let library = LibraryState { pml: SavedState::default(), counts: Default::default(), due_calls: 2, files };
        let digest = checkpoint_file::write(file.path(), &library, &[], &state).unwrap();
        let whole = std::fs::read(&file).unwrap();
        let changed = mutation.of(&whole);
        std::fs::write(&file, &changed).unwrap();
        prop_assert_eq!(bounded(|| checkpoint_file::read::<LibraryState>(file.path(), digest)).is_ok(), changed == whole);
        // This has no digest to go by, and a wider bound.
        LARGEST.set(0);
        let _ = checkpoint_file::read_library::<LibraryState>(file.path());
        prop_assert!(LARGEST.get() <= 1 << 28);
    }
}
