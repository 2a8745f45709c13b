//! Operations, and the collectives that reduce, each in its blocking, non-blocking and persistent form.

use dalsegno_core::{Array, Combine, View};

use super::blocks::{ALIASED, Manner, check_apart, launch, surely, transfer};
use super::prelude::*;
use crate::objects::{OPS, Op, Operation, Root};

pub fn op_create(user_fn: Function, commute: i32, op: Out<OpHandle>) -> Result<()> {
    op.set(create(user_fn, commute, i32::MAX as usize)?)
}

pub fn op_create_c(user_fn: Function, commute: i32, op: Out<OpHandle>) -> Result<()> {
    op.set(create(user_fn, commute, i64::MAX as usize)?)
}

pub fn op_free(op: Out<OpHandle>) -> Result<()> {
    op.set(OPS.release(&OPS.get_own(op.cell()?.get())?))
}

pub fn op_commutative(op: OpHandle, commute: Out<i32>) -> Result<()> {
    commute.set(OPS.get(op)?.commutes.into())
}

pub fn reduce_local(
    inbuf: Address,
    inoutbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
) -> Result<()> {
    let (datatype, count) = (Type::ready(datatype)?, natural(count)?);
    let mut operation = Operation::new(op, &datatype)?;
    let (input, output) = (inbuf.array(count, &datatype.map)?, inoutbuf.array(count, &datatype.map)?);
    if input.bytes() > 0 {
        ensure!(inbuf != inoutbuf, MPI_ERR_BUFFER, "the two buffers are the same");
        // SAFETY: the program promises two arrays that do not overlap.
        unsafe { operation.combine(input.base(), output.base(), output.base(), count) };
    }
    Ok(())
}

pub fn reduce(
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    root: Peer,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let root = match comm.root(root)? {
        Root::Member(root) => root,
        Root::Beside => return transfer(&comm, manner, |_| Ok(())),
        Root::Here(remote) => {
            let output: View = Type::view(recvbuf, count, datatype)?;
            return transfer(&comm, manner, surely(|plan| plan.reduce_from(output, remote)));
        }
        Root::Remote(remote, root) => {
            let datatype = Type::ready(datatype)?;
            let input = sendbuf.array(natural(count)?, &datatype.map)?;
            return launch(&comm, manner, Operation::new(op, &datatype)?, |plan| {
                plan.reduce_to(input, remote, root)
            });
        }
    };
    let (datatype, count) = (Type::ready(datatype)?, natural(count)?);
    let operation = Operation::new(op, &datatype)?;
    let (input, output) = if comm.me() == root {
        arrays(sendbuf, recvbuf, count, &datatype).map(|(input, output)| (input, Some(output)))?
    } else {
        (sendbuf.array(count, &datatype.map)?, None)
    };
    launch(&comm, manner, operation, |plan| plan.reduce(input, output, root))
}

#[inline]
pub fn allreduce(
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let (comm, datatype) = (COMMS.get(comm)?, Type::ready(datatype)?);
    let (input, output) = arrays(sendbuf, recvbuf, natural(count)?, &datatype)?;
    if let Some(remote) = comm.remote() {
        let input = sendbuf.array(input.count(), &datatype.map)?;
        return launch(&comm, manner, Operation::new(op, &datatype)?, |plan| {
            plan.allreduce_across(input, output.view(), remote)
        });
    }
    launch(
        &comm,
        manner,
        Operation::new(op, &datatype)?,
        surely(
            #[inline(always)]
            |plan| plan.allreduce(input, output),
        ),
    )
}

pub fn scan(
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let (comm, datatype) = (COMMS.get(comm)?, Type::ready(datatype)?);
    let (input, output) = arrays(sendbuf, recvbuf, natural(count)?, &datatype)?;
    comm.intra()?;
    launch(&comm, manner, Operation::new(op, &datatype)?, surely(|plan| plan.scan(input, output, true)))
}

pub fn exscan(
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let (comm, datatype) = (COMMS.get(comm)?, Type::ready(datatype)?);
    // Rank 0 gets no result, and need not have a buffer for one.
    let (sendbuf, recvbuf) = if comm.me() == 0 && !sendbuf.is_in_place() {
        (Address::IN_PLACE, sendbuf)
    } else {
        (sendbuf, recvbuf)
    };
    let (input, output) = arrays(sendbuf, recvbuf, natural(count)?, &datatype)?;
    comm.intra()?;
    launch(&comm, manner, Operation::new(op, &datatype)?, surely(|plan| plan.scan(input, output, false)))
}

pub fn reduce_scatter(
    sendbuf: Address,
    recvbuf: Address,
    recvcounts: In<i64>,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let counts = recvcounts.list(comm.size())?;
    deal(sendbuf, recvbuf, |member| counts.get(member), datatype, op, &comm, manner)
}

pub fn reduce_scatter_block(
    sendbuf: Address,
    recvbuf: Address,
    recvcount: i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    deal(sendbuf, recvbuf, |_| recvcount, datatype, op, &COMMS.get(comm)?, manner)
}

fn create(function: Function, commute: i32, most: usize) -> Result<OpHandle> {
    ensure!(!function.is_null(), MPI_ERR_ARG, "the function is a null pointer");
    Ok(OPS
        .insert(Op { function: Some(function), most, commutes: commute != 0, proxy: Default::default() })?
        .handle)
}

fn deal(
    sendbuf: Address,
    recvbuf: Address,
    counts: impl Fn(usize) -> i64,
    datatype: TypeHandle,
    op: OpHandle,
    comm: &Ref<Comm>,
    manner: Manner,
) -> Result<()> {
    let datatype = Type::ready(datatype)?;
    let total = (0..comm.size())
        .try_fold(0, |sum, member| natural(counts(member)).map(|count| count.saturating_add(sum)))?;
    let counts = |member| counts(member) as usize;
    let is_in_place = sendbuf.is_in_place() && !comm.is_inter;
    let input = if is_in_place { recvbuf } else { sendbuf }.array(total, &datatype.map)?;
    let output = recvbuf.array(counts(comm.me()), &datatype.map)?;
    check_apart((!is_in_place).then(|| input.view()).as_ref(), || output.view())?;
    launch(comm, manner, Operation::new(op, &datatype)?, |plan| match comm.remote() {
        Some(remote) => plan.reduce_scatter_across(input, output.view(), counts, remote),
        None => {
            plan.reduce_scatter(input, output, counts);
            Ok(())
        }
    })
}

/// The input and the output.
#[inline(always)]
fn arrays(
    sendbuf: Address,
    recvbuf: Address,
    count: usize,
    datatype: &Type,
) -> Result<(Array<'_>, Array<'_>)> {
    let output = recvbuf.array(count, &datatype.map)?;
    ensure!(
        // Open MPI often lets that pass, and then it is the same as in place.
        sendbuf != recvbuf || output.bytes() == 0 || Abi::current() == Abi::OpenMpi,
        MPI_ERR_BUFFER,
        "{ALIASED}"
    );
    Ok((if sendbuf.is_in_place() { output } else { sendbuf.array(count, &datatype.map)? }, output))
}
