//! The thread around the [`Replicator`], which sends bases to the buddy.

use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use dalsegno_core::Rank;
use dalsegno_logging::DigestWriter;
use dalsegno_os::locked;
use dalsegno_recovery::agent::{Deposit, DepositEnd, DepositPart, Replicator};
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::image::RankImage;
use dalsegno_recovery::replica::{Base, Increments, Spared};

use crate::dialler::{Call, Purpose};
use crate::error::{AgentError, During, Result};
use crate::items::ItemWriter;
use crate::mailbox::ReplicatorJob;
use crate::node::Node;
use crate::transfer::{Outgoing, Transfer};

const ACTION: &str = "replicate to the buddy";
/// `IPTOS_THROUGHPUT`, which Linux maps to its lowest priority band (tc-prio(8)).
const BULK: u8 = 0x08;

pub(crate) fn run(node: &Node, jobs: &Receiver<ReplicatorJob>) {
    let (mut replicator, mut connection) =
        (Replicator::new(node.config.blocks.range(node.config.id.block)), None);
    let began = Instant::now();
    let handle = |replicator: &mut Replicator<_>, job| match job {
        ReplicatorJob::Task(task) => node.post_all(replicator.handle(task)),
        ReplicatorJob::Offer(rank, base) => replicator.offer(rank, base),
    };
    loop {
        let job = match replicator.deadline() {
            Some(deadline) => jobs.recv_deadline(began + deadline),
            None => jobs.recv().map_err(RecvTimeoutError::from),
        };
        match job {
            Ok(job) => handle(&mut replicator, job),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        jobs.try_iter().for_each(|job| handle(&mut replicator, job));
        while let Some(mut deposit) = replicator.poll_deposit(began.elapsed()) {
            let end = match send(node, &mut connection, &mut deposit) {
                Ok(end) => end,
                Err(AgentError::System { .. } | AgentError::File { .. }) => DepositEnd::Unreachable,
                Err(error) => return node.fail(error),
            };
            jobs.try_iter().for_each(|job| handle(&mut replicator, job));
            node.post_all(replicator.handle_end(deposit, end));
        }
    }
}

/// To the buddy that holds this generation, which has so many of its deposits.
struct Connection {
    generation: u64,
    call: Call,
    stored: u64,
}

fn send(
    node: &Node,
    connection: &mut Option<Connection>,
    deposit: &mut Deposit<Arc<File>>,
) -> Result<DepositEnd> {
    let is_damaged = |part: &&DepositPart<Arc<File>>| matches!(&part.base, Base::Checkpoint((record, file)) if !is_whole(record, file));
    if let Some(part) = deposit.parts.iter().find(is_damaged) {
        return Ok(DepositEnd::Damaged(part.rank));
    }
    let open = match connection.take().filter(|open| open.generation == deposit.generation) {
        Some(open) => connection.insert(open),
        None => connection.insert(connect(node, deposit).during(ACTION)?),
    };
    let increments = Vec::from_iter(deposit.parts.iter().map(|part| part.increments.clone()));
    let stored = open.stored + 1;
    let sent = send_over(node, &open.call.stream, deposit);
    // A change of buddy ends the connection too, and takes it away.
    if sent.is_err() && open.call.is_over_fabric && locked(&node.replicator.stream).is_some() {
        node.peers.dialler.shun_fabric();
        *open = connect(node, deposit).during(ACTION)?;
        if open.stored < stored {
            deposit.parts.iter_mut().zip(increments).for_each(|(part, its)| part.increments = its);
            send_over(node, &open.call.stream, deposit)?;
        }
    } else {
        sent?;
    }
    open.stored = stored;
    Ok(DepositEnd::Stored)
}

fn send_over(node: &Node, stream: &TcpStream, deposit: &mut Deposit<Arc<File>>) -> Result<()> {
    let bases = deposit.parts.iter_mut().map(|part| Ok((part.rank, send_files(node, stream, part)?)));
    codec::write_to(&Transfer::Bases(bases.collect::<Result<_>>()?), stream).during(ACTION)?;
    Unframer::default().read_from(stream).during(ACTION)?.ok_or(ErrorKind::UnexpectedEof).during(ACTION)
}

fn send_files(node: &Node, stream: &TcpStream, part: &mut DepositPart<Arc<File>>) -> Result<Base<RankImage>> {
    let rank = part.rank;
    Ok(match &part.base {
        Base::Checkpoint((record, file)) => {
            let image = send_increment((&mut part.increments, &part.spared), node, rank, record, stream)?;
            let name = image.checkpoint_file().unwrap_or_default().0;
            let sent =
                Outgoing::new(stream, &name).and_then(|outgoing| outgoing.send_file(file)).during(ACTION)?;
            node.rank(rank).gauges.replicated_bytes.fetch_add(sent, Relaxed);
            Base::Checkpoint(image)
        }
        Base::Beginning => Base::Beginning,
        Base::Void => Base::Void,
    })
}

fn connect(node: &Node, deposit: &Deposit<Arc<File>>) -> io::Result<Connection> {
    let (address, generation) =
        (node.peers.address(deposit.buddy).ok_or(ErrorKind::NotFound)?, deposit.generation);
    let call = node.peers.dialler.connect(&address, Purpose::Deposit)?;
    // A link that keeps traffic apart by this mark lets the program's messages go first.
    let _ = rustix::net::sockopt::set_ip_tos(&call.stream, BULK);
    *locked(&node.replicator.stream) = Some(call.stream.try_clone()?);
    let stored = call.introduce(&(node.config.id.block, generation))?;
    Ok(Connection { generation, call, stored })
}

fn is_whole(record: &Record, mut file: &File) -> bool {
    let mut digesting = DigestWriter::new(io::sink());
    let copied = file
        .rewind()
        .and_then(|()| io::copy(&mut io::BufReader::with_capacity(256 << 10, file), &mut digesting));
    copied.is_ok() && digesting.digest == record.summary.digest
}

/// Sends the messages that the checkpoint adds, and returns its image.
fn send_increment(
    (increments, spared): (&mut Increments, &Spared),
    node: &Node,
    rank: Rank,
    record: &Record,
    stream: &TcpStream,
) -> Result<RankImage> {
    let (mut lent, checkpoint, spared) = (std::mem::take(increments), record.clone(), spared.clone());
    let excerpts;
    let log = node.log(rank).ok_or(AgentError::ThreadLost)?;
    (excerpts, *increments) = log.read(move |logs| Ok((lent.begin(&checkpoint, &spared, logs)?, lent)))?;
    let name = Increments::file_name(rank, record);
    let mut writer = ItemWriter::new(Outgoing::new(stream, &name).during(ACTION)?, name.as_ref())?;
    excerpts.into_iter().try_for_each(|excerpt| writer.copy(log, excerpt, || true))?;
    let digest = writer.finish()?;
    node.rank(rank).gauges.replicated_bytes.fetch_add(digest.len, Relaxed);
    Ok(increments.finish(rank, record, (name, digest)))
}
