//! The calls of `dalsegno.h`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use serde_bytes::{ByteBuf, Bytes};

use crate::abi::*;
use crate::entry::shielded;
use crate::failure::{Result, ensure};
use crate::pointer::{Address, In, Out};
use crate::serialized::Serialized;
use crate::{languages, process};

static REGIONS: Serialized<RefCell<BTreeMap<i32, (Address, usize)>>> =
    Serialized(RefCell::new(BTreeMap::new()));
static RESTORED: Serialized<RefCell<Vec<u8>>> = Serialized(RefCell::new(Vec::new()));
static LAST_ERROR: Serialized<RefCell<Option<CString>>> = Serialized(RefCell::new(None));

/// The regions by id, and the bytes beside them.
type Saved = (BTreeMap<i32, ByteBuf>, ByteBuf);

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_protect(id: i32, data: Address, bytes: usize) -> i32 {
    reported("dalsegno_protect", || {
        data.bytes(bytes)?;
        REGIONS.0.borrow_mut().insert(id, (data, bytes));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_protect_file(path: In<u8>) -> i32 {
    let protect = || {
        Ok(process::member()?
            .checkpoints
            .borrow_mut()
            .protect_file(OsStr::from_bytes(path.text()?).as_ref())?)
    };
    reported("dalsegno_protect_file", protect)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_restore(restored: Out<i32>) -> i32 {
    reported("dalsegno_restore", || restore(restored))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_restore_bytes(
    data: Out<Address>,
    bytes: Out<usize>,
    restored: Out<i32>,
) -> i32 {
    reported("dalsegno_restore_bytes", || {
        let (data, bytes) = (data.cell()?, bytes.cell()?);
        restore(restored)?;
        let kept = RESTORED.0.borrow();
        data.set(if kept.is_empty() { Address::NULL } else { Address::of(kept.as_ptr()) });
        bytes.set(kept.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dalsegno_checkpoint() -> i32 {
    reported("dalsegno_checkpoint", || checkpoint(&[]))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_checkpoint_bytes(data: In<u8>, bytes: usize) -> i32 {
    reported("dalsegno_checkpoint_bytes", || {
        checkpoint(data.slice(bytes)?)?;
        // Only now, as the program may have passed those very bytes.
        RESTORED.0.take();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_checkpoint_due(due: Out<i32>) -> i32 {
    reported("dalsegno_checkpoint_due", || {
        due.cell()?.set(process::member()?.runtime.checkpoint_due()?.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dalsegno_last_error() -> *const c_char {
    LAST_ERROR.0.borrow().as_deref().unwrap_or(c"").as_ptr()
}

fn checkpoint(beside: &[u8]) -> Result<()> {
    settle("checkpoint")?;
    let regions = REGIONS.0.borrow();
    let contents = regions.iter().map(|(&id, &(data, len))| Ok((id, Bytes::new(data.as_in().slice(len)?))));
    let state = (contents.collect::<Result<BTreeMap<_, _>>>()?, Bytes::new(beside));
    let member = process::member()?;
    Ok(member.checkpoints.borrow_mut().save(&member.runtime, &state)?)
}

fn restore(restored: Out<i32>) -> Result<()> {
    settle("restore")?;
    let member = process::member()?;
    let saved: Option<Saved> = member.checkpoints.borrow_mut().restore(&member.runtime)?;
    if let Ok(flag) = restored.cell() {
        flag.set(saved.is_some().into());
    }
    let Some((regions, beside)) = saved else { return Ok(()) };
    // The library has gone on to the checkpoint, so a program that went on without would be wrong.
    if let Err(failure) = fill(&regions) {
        process::die(failure.0.code, format_args!("cannot restore: {}", failure.0.text));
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
    process::engine(|engine| engine.settle_released(call))?;
    crate::objects::requests::check_none_active(call)?;
    languages::flush_output();
    Ok(())
}

fn reported(call: &str, work: impl FnOnce() -> Result<()>) -> i32 {
    let Err(failure) = shielded(call, work) else { return MPI_SUCCESS };
    LAST_ERROR.0.replace(CString::new(format!("{call}: {}", failure.0.text)).ok());
    failure.0.code
}
