//! From places in code to functions, files and lines.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use dalsegno_recovery::divergence::CodePlace;
use elf::ElfStream;
use elf::abi::PT_LOAD;
use elf::endian::NativeEndian;
use elf::segment::ProgramHeader;

/// The starts of the names of files that stand between a program and its calls.
const LIBRARY_FILES: [&str; 7] =
    ["libdalsegno_", "libc.so", "libc-2.", "libpthread", "libgcc_s", "libstdc++", "libgfortran"];
/// The same for the crates that are linked into a Rust program.
const LIBRARY_CRATES: [&str; 8] = [
    "dalsegno",
    "dalsegno_core",
    "dalsegno_os",
    "dalsegno_process",
    "dalsegno_runtime",
    "std",
    "core",
    "alloc",
];
/// Every front end has this symbol.
const FRONT_END: &str = "dalsegno_front_end";
const ENTRY_POINT: &str = "dalsegno_mpi_";

pub(super) struct Frame {
    pub function: Option<String>,
    /// With its file.
    pub line: Option<(String, u32)>,
    object: PathBuf,
    address: u64,
    pub is_library: bool,
}

/// An executable or a shared library.
struct Object {
    segments: Vec<ProgramHeader>,
    /// Each with its start and length. The dynamic ones come first, as a program calls those.
    symbols: Vec<(String, u64, u64)>,
    debug_info: Option<Loader>,
    is_library: bool,
}

/// A call that was inlined has a frame too.
pub(super) fn resolve(stack: &[CodePlace]) -> Vec<Frame> {
    let mut objects = BTreeMap::new();
    let frames = |CodePlace { file, offset }: &CodePlace| {
        let object = objects.entry(file.clone()).or_insert_with(|| Object::read(file));
        let bare = || Frame {
            function: None,
            line: None,
            object: file.clone(),
            address: *offset,
            is_library: false,
        };
        object.as_ref().and_then(|object| object.frames(file, *offset)).unwrap_or_else(|| vec![bare()])
    };
    stack.iter().flat_map(frames).collect()
}

/// The call by which the program entered these frames.
pub(super) fn entry_point(library: &[Frame]) -> Option<String> {
    let mut names = library.iter().rev().filter_map(|frame| frame.function.as_deref());
    match names.clone().find_map(|name| name.strip_prefix(ENTRY_POINT)) {
        Some(call) if call.starts_with(char::is_uppercase) => Some(format!("MPI_{call}")),
        Some(call) => Some(format!("dalsegno_{call}")),
        None => names.next().map(str::to_owned),
    }
}

impl Object {
    fn read(path: &Path) -> Option<Self> {
        let mut file = ElfStream::<NativeEndian, _>::open_stream(std::fs::File::open(path).ok()?).ok()?;
        let mut symbols = Vec::new();
        for is_dynamic in [true, false] {
            let table = if is_dynamic { file.dynamic_symbol_table() } else { file.symbol_table() };
            let Some((table, names)) = table.ok()? else { continue };
            symbols.extend(table.iter().filter(|symbol| !symbol.is_undefined()).filter_map(|symbol| {
                Some((names.get(symbol.st_name as usize).ok()?.to_owned(), symbol.st_value, symbol.st_size))
            }));
        }
        let name = path.file_name()?.to_string_lossy();
        let is_library = LIBRARY_FILES.iter().any(|start| name.starts_with(start))
            || symbols.iter().any(|(name, ..)| name == FRONT_END);
        let debug_info = (!is_library).then(|| Loader::new(path).ok()).flatten();
        Some(Self { segments: file.segments().clone(), symbols, debug_info, is_library })
    }

    fn frames(&self, path: &Path, offset: u64) -> Option<Vec<Frame>> {
        let holds =
            |its: &&ProgramHeader| its.p_type == PT_LOAD && offset.wrapping_sub(its.p_offset) < its.p_filesz;
        let address = self.segments.iter().find(holds).map(|its| offset - its.p_offset + its.p_vaddr)?;
        let frame = |function: Option<String>, line| {
            let in_crate = |name: &String| {
                name.trim_start_matches('<')
                    .split_once("::")
                    .is_some_and(|(its, _)| LIBRARY_CRATES.contains(&its))
            };
            let is_library = self.is_library || function.as_ref().is_some_and(in_crate);
            Frame { function, line, object: path.into(), address, is_library }
        };
        // Of several names for one function, the plainest is the one that programs use.
        let covering = self.symbols.iter().filter(|(_, start, len)| address.wrapping_sub(*start) < *len);
        let symbol = covering.min_by_key(|(name, ..)| name.starts_with('_'));
        let symbol = symbol.map(|(name, ..)| addr2line::demangle_auto(name.into(), None).into_owned());

        let mut frames = Vec::new();
        if let Some(mut inlined) = self.debug_info.as_ref().and_then(|info| info.find_frames(address).ok()) {
            while let Ok(Some(addr2line::Frame { function, location, .. })) = inlined.next() {
                let function = function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
                let line = location.and_then(|at| Some((at.file?.to_owned(), at.line?)));
                frames.push(frame(function.or_else(|| symbol.clone()), line));
            }
        }
        Some(if frames.is_empty() { vec![frame(symbol, None)] } else { frames })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.function.iter().try_for_each(|function| write!(f, "{function} at "))?;
        match &self.line {
            Some((file, line)) => write!(f, "{file}:{line}"),
            None => write!(f, "{}+{:#x}", self.object.display(), self.address),
        }
    }
}
