//! What a checkpoint keeps of the objects that start-up has made, and that change afterwards.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_core::{Context, TargetState};
use serde::{Deserialize, Serialize};

use crate::abi::*;
use crate::failure::{Result, ensure, failure};
use crate::files::{FILES, SavedView};
use crate::objects::partitioned::{Counts, MADE};
use crate::process::engine;
use crate::windows::{Epochs, WINDOWS};

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    windows: BTreeMap<Context, (Epochs, TargetState)>,
    files: BTreeMap<Context, SavedFile>,
    partitioned: Counts,
}

#[derive(Serialize, Deserialize)]
struct SavedFile {
    view: SavedView,
    position: i64,
    is_atomic: bool,
    /// On the first member.
    shared: Option<(i64, TargetState)>,
}

/// Completes what is being fetched, as a checkpoint holds no request.
pub fn settle() -> Result<()> {
    WINDOWS.all().iter().try_for_each(|window| crate::calls::await_replies(window, None))
}

/// `None` if there is nothing to keep.
pub fn save() -> Result<Option<Vec<u8>>> {
    let target_state = |window| engine(|engine| engine.target_state(window).cloned());
    let mut saved = Saved { partitioned: MADE.0.borrow().clone(), ..Saved::default() };
    for window in WINDOWS.all() {
        saved
            .windows
            .insert(window.context(), (window.epochs.borrow().clone(), target_state(window.context())?));
    }
    for file in FILES.all() {
        let context = file.group.context();
        let shared = (file.group.me() == 0)
            .then(|| target_state(context).map(|state| (file.shared.word().load(Relaxed), state)));
        let (position, is_atomic) = (file.position.get(), file.is_atomic.get());
        saved.files.insert(
            context,
            SavedFile { view: file.view.borrow().saved()?, position, is_atomic, shared: shared.transpose()? },
        );
    }
    let is_empty = saved.windows.is_empty() && saved.files.is_empty() && saved.partitioned.is_empty();
    let encode = || bincode::serde::encode_to_vec(&saved, bincode::config::standard());
    (!is_empty).then(encode).transpose().map_err(|cause| failure!(MPI_ERR_INTERN, "{cause}"))
}

pub fn restore(bytes: &[u8]) -> Result<()> {
    let decoded = bincode::serde::decode_from_slice(bytes, bincode::config::standard());
    let (Saved { mut windows, mut files, partitioned }, _) =
        decoded.map_err(|cause| failure!(MPI_ERR_IO, "{cause}"))?;
    let set_target = |window, state| engine(|engine| engine.target_state(window).map(|its| *its = state));
    MADE.0.replace(partitioned);
    for window in WINDOWS.all() {
        let Some((epochs, state)) = windows.remove(&window.context()) else { continue };
        window.epochs.replace(epochs);
        set_target(window.context(), state)?;
    }
    for file in FILES.all() {
        let Some(SavedFile { view, position, is_atomic, shared }) = files.remove(&file.group.context())
        else {
            continue;
        };
        let view = file.view.borrow().restored(view)?;
        file.view.replace(view);
        file.position.set(position);
        file.is_atomic.set(is_atomic);
        if let Some((pointer, state)) = shared {
            file.shared.word().store(pointer, Relaxed);
            set_target(file.group.context(), state)?;
        }
    }
    ensure!(
        windows.is_empty() && files.is_empty(),
        MPI_ERR_ARG,
        "a window or a file was open at the checkpoint, and start-up has not opened it"
    );
    Ok(())
}
