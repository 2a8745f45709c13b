//! The calls of `dalsegno.h`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use dalsegno_runtime::undisturbed;
use serde_bytes::{ByteBuf, Bytes};

use crate::abi::*;
use crate::entry::shielded;
use crate::failure::{Result, ensure};
use crate::serialized::Serialized;
use crate::{languages, process, saved};

/// The id under which the library keeps its own state.
const OWN: i32 = i32::MIN;

static REGIONS: Serialized<RefCell<saved::Regions>> = Serialized(RefCell::new(BTreeMap::new()));
static RESTORED: Serialized<RefCell<Vec<u8>>> = Serialized(RefCell::new(Vec::new()));
static LAST_ERROR: Serialized<RefCell<Option<CString>>> = Serialized(RefCell::new(None));

/// The regions by id, and the bytes beside them.
type Saved = (BTreeMap<i32, ByteBuf>, ByteBuf);

/// Makes the entry point that `front_ends/checkpoints.c` calls, with three words whatever the call takes.
macro_rules! entry_point {
    ($symbol:ident, $name:literal, |$words:pat_param, $caller:pat_param| $work:expr) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "only some of the calls follow a pointer")]
        unsafe extern "C" fn $symbol(first: usize, second: usize, third: usize, caller: Caller) -> i32 {
            let ($words, $caller) = ([first, second, third], caller);
            // SAFETY: the program's promise for the parameters that `dalsegno.h` declares.
            reported($name, caller, &|| unsafe { $work })
        }
    };
}

entry_point!(dalsegno_mpi_protect, "dalsegno_protect", |[id, data, bytes], caller| {
    protect(id as i32, Address::new(data, caller), bytes)
});
entry_point!(dalsegno_mpi_protect_file, "dalsegno_protect_file", |[path, ..], caller| {
    protect_file(Text::new(path, caller))
});
entry_point!(dalsegno_mpi_restore, "dalsegno_restore", |[restored, ..], caller| {
    restore(Out::new::<INT>(restored, caller))
});
entry_point!(dalsegno_mpi_restore_bytes, "dalsegno_restore_bytes", |[data, bytes, restored], caller| {
    let (data, bytes) = (Out::new::<ADDRESS>(data, caller), Out::new::<COUNT>(bytes, caller));
    restore_bytes(data, bytes, Out::new::<INT>(restored, caller))
});
entry_point!(dalsegno_mpi_checkpoint, "dalsegno_checkpoint", |_, _| checkpoint(&[]));
entry_point!(dalsegno_mpi_checkpoint_bytes, "dalsegno_checkpoint_bytes", |[data, bytes, _], caller| {
    checkpoint_bytes(Address::new(data, caller).slice(bytes)?)
});
entry_point!(dalsegno_mpi_checkpoint_due, "dalsegno_checkpoint_due", |[due, ..], caller| {
    checkpoint_due(Out::new::<INT>(due, caller))
});

#[unsafe(no_mangle)]
extern "C" fn dalsegno_mpi_last_error() -> *const c_char {
    LAST_ERROR.0.borrow().as_deref().unwrap_or(c"").as_ptr()
}

fn protect(id: i32, data: Address, bytes: usize) -> Result<()> {
    ensure!(id != OWN, MPI_ERR_ARG, "the id {id} is the library's own");
    data.bytes(bytes)?;
    REGIONS.0.borrow_mut().insert(id, (data, bytes));
    Ok(())
}

fn protect_file(path: Text) -> Result<()> {
    Ok(process::member()?.checkpoints.borrow_mut().protect_file(OsStr::from_bytes(path.bytes()?).as_ref())?)
}

fn restore_bytes(data: Out<i64>, bytes: Out<i64>, restored: Out<i32>) -> Result<()> {
    let (data, bytes) = (data.cell()?, bytes.cell()?);
    restore(restored)?;
    let kept = RESTORED.0.borrow();
    data.set(if kept.is_empty() { 0 } else { Address::of(kept.as_ptr()).value() });
    bytes.set(kept.len() as i64);
    Ok(())
}

fn checkpoint_bytes(beside: &[u8]) -> Result<()> {
    checkpoint(beside)?;
    // Only now, as the program may have passed those very bytes.
    RESTORED.0.take();
    Ok(())
}

fn checkpoint_due(due: Out<i32>) -> Result<()> {
    due.cell()?.set(process::member()?.runtime.checkpoint_due()?.into());
    Ok(())
}

fn checkpoint(beside: &[u8]) -> Result<()> {
    settle("checkpoint")?;
    undisturbed(|| save(beside))
}

fn save(beside: &[u8]) -> Result<()> {
    let regions = REGIONS.0.borrow();
    let own = saved::save(&regions)?;
    let contents = regions.iter().map(|(&id, &(data, len))| Ok((id, Bytes::new(data.slice(len)?))));
    let contents = contents.chain(own.as_deref().map(|own| Ok((OWN, Bytes::new(own)))));
    let state = (contents.collect::<Result<BTreeMap<_, _>>>()?, Bytes::new(beside));
    let member = process::member()?;
    Ok(member.checkpoints.borrow_mut().save(&member.runtime, &state)?)
}

fn restore(restored: Out<i32>) -> Result<()> {
    settle("restore")?;
    undisturbed(|| go_on(restored))
}

fn go_on(restored: Out<i32>) -> Result<()> {
    let member = process::member()?;
    let found: Option<Saved> = member.checkpoints.borrow_mut().restore(&member.runtime)?;
    if let Ok(flag) = restored.cell() {
        flag.set(found.is_some().into());
    }
    let Some((mut regions, beside)) = found else { return Ok(()) };
    // The library has gone on to the checkpoint, so a program that went on without would be wrong.
    let own = regions.remove(&OWN);
    if let Err(failure) =
        fill(&regions).and_then(|()| own.map_or(Ok(()), |own| saved::restore(&own, &REGIONS.0.borrow())))
    {
        process::fail(failure.0.code, format_args!("cannot restore: {}", failure.0.text));
    }
    RESTORED.0.replace(beside.into_vec());
    Ok(())
}

fn fill(saved: &BTreeMap<i32, ByteBuf>) -> Result<()> {
    let regions = REGIONS.0.borrow();
    for id in regions.keys() {
        ensure!(saved.contains_key(id), MPI_ERR_ARG, "the checkpoint has no region {id}");
    }
    for (id, bytes) in saved {
        let (data, len) = regions.get(id).copied().unwrap_or((Address::NULL, 0));
        let had = bytes.len();
        ensure!(
            len == had,
            MPI_ERR_ARG,
            "region {id} had {had} bytes at the checkpoint, and has {len} at restore"
        );
        data.bytes(len)?.write(0, bytes);
    }
    Ok(())
}

fn settle(call: &'static str) -> Result<()> {
    saved::settle()?;
    process::engine(|engine| engine.settle_released(call))?;
    crate::objects::requests::check_none_active(call)?;
    languages::flush_output();
    Ok(())
}

fn reported(call: &str, caller: Caller, work: &dyn Fn() -> Result<()>) -> i32 {
    let Err(failure) = shielded(call, work) else { return 0 };
    LAST_ERROR.0.replace(CString::new(format!("{call}: {}", failure.0.text)).ok());
    failure.0.code.number(caller.abi)
}
