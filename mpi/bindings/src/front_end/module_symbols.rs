//! What a program takes from the compiled Fortran modules of its MPI: handles, operators, type descriptors,
//! `MPI_SIZEOF` and the predefined callbacks.

use super::aliases;
use super::fortran::plain_names;
use crate::abi::Abi;
use crate::constants::handle_classes;

const HANDLE_TYPES: [&str; 12] = [
    "mpi_comm",
    "mpi_datatype",
    "mpi_errhandler",
    "mpi_file",
    "mpi_group",
    "mpi_info",
    "mpi_message",
    "mpi_op",
    "mpi_request",
    "mpi_session",
    "mpi_win",
    "mpix_stream",
];

/// Handles that have a second name.
const SYNONYMS: [(&str, &str); 3] = [
    ("MPI_LONG_LONG_INT", "MPI_LONG_LONG"),
    ("MPI_C_FLOAT_COMPLEX", "MPI_C_COMPLEX"),
    ("MPI_CXX_FLOAT_COMPLEX", "MPI_CXX_COMPLEX"),
];

pub fn source(abi: Abi) -> String {
    let mut source = "#include \"fortran.h\"\n".to_owned();
    // Where the handles' types are defined, in any version.
    let modules =
        if abi == Abi::Mpich { ["mpi_f08_types", "mpi_constants"] } else { ["mpi_f08_types", "mpi_types"] };
    for module in modules {
        source.extend(HANDLE_TYPES.map(|kind| descriptor(module, kind, 4)));
        source += &descriptor(module, "mpi_status", if abi == Abi::Mpich { 20 } else { 24 });
    }
    source.extend(HANDLE_TYPES.map(|kind| operators(abi, kind)));
    source
        + &handles(abi)
        + &callbacks()
        + &if abi == Abi::Mpich { mpich_sizes() + &gpu_queries() } else { open_mpi_sizes() }
}

fn handles(abi: Abi) -> String {
    let prefixes: &[_] = match abi {
        Abi::Mpich => &["__mpi_f08_compile_constants_MOD_"],
        _ => &["__mpi_f08_types_MOD_", "ompi_f08_"],
    };
    let mut source = String::new();
    for constant in handle_classes().filter(|class| class.name != "Key").flat_map(|class| class.constants) {
        let Some(value) = constant.value(abi).filter(|_| constant.name.starts_with("MPI")) else { continue };
        let synonym = SYNONYMS.iter().find(|(name, _)| *name == constant.name).map(|(_, other)| *other);
        // Open MPI 4's module has the integers of fixed size without their ending.
        let short = constant.name.strip_suffix("_T").filter(|_| abi == Abi::OpenMpi);
        for name in [constant.name].into_iter().chain(synonym).chain(short) {
            source.extend(
                prefixes
                    .iter()
                    .map(|prefix| format!("const int {prefix}{} = {value};\n", name.to_lowercase())),
            );
        }
    }
    source
}

/// For a polymorphic variable. gfortran tells types apart by a hash of their names.
fn descriptor(module: &str, kind: &str, bytes: usize) -> String {
    let name = format!("{module}_M{}", &kind[1..]);
    let hash = name.bytes().fold(0u32, |hash, letter| hash.wrapping_mul(65599).wrapping_add(letter.into()));
    format!("DERIVED_TYPE({module}, {name}, {}, {bytes})\n", hash % 100_000_000)
}

fn operators(abi: Abi, kind: &str) -> String {
    let bare = kind.rsplit('_').next().unwrap_or(kind);
    let names = |[ours, theirs]: [&str; 2]| match abi {
        Abi::Mpich => [ours, &format!("f08_{ours}_f"), &format!("f_{ours}_f08")]
            .map(|end| format!("__mpi_f08_types_MOD_{kind}_{end}"))
            .into_iter()
            .chain([format!("__mpi_constants_MOD_{bare}{ours}")])
            .collect(),
        _ => Vec::from(
            ["mpi_f08_types", "mpi_types"].map(|module| format!("__{module}_MOD_o{kind}_op_{theirs}")),
        ),
    };
    aliases("are_equal", names(["eq", "eq"])) + &aliases("are_unequal", names(["neq", "ne"]))
}

/// No buffer may be in a GPU's memory.
fn gpu_queries() -> String {
    let query = |(function, name): (&str, &str)| {
        let modern = [format!("mpix_{name}_f08_"), format!("pmpixr_{name}_f08_")];
        aliases(function, plain_names(&format!("mpix_{name}")).into_iter().chain(modern))
    };
    let names =
        ["query_cuda_support", "query_hip_support", "query_ze_support"].map(|name| ("answer_no", name));
    names.into_iter().chain([("set_false", "gpu_query_support")]).map(query).collect()
}

fn callbacks() -> String {
    let mut source = String::new();
    let mut export = |function: &str, name: &str| {
        source += &aliases(
            function,
            plain_names(name).into_iter().chain([format!("__mpi_f08_callbacks_MOD_{name}")]),
        );
    };
    for holder in ["mpi", "mpi_comm", "mpi_type", "mpi_win"] {
        export(if holder == "mpi" { "copy_integer" } else { "copy_address" }, &format!("{holder}_dup_fn"));
        export("copy_nothing", &format!("{holder}_null_copy_fn"));
        export("delete_nothing", &format!("{holder}_null_delete_fn"));
    }
    for name in ["mpi_conversion_fn_null", "mpi_conversion_fn_null_c", "mpi_f_sync_reg"] {
        export("do_nothing", name);
    }
    let modern =
        ["mpi_f_sync_reg_f08_", "pmpi_f_sync_reg_f08_", "mpi_f_sync_reg_f08ts_", "pmpir_f_sync_reg_f08ts_"];
    source + &aliases("do_nothing", modern.map(String::from))
}

/// The types that both name by their bits, and their bytes.
fn numeric_types() -> impl Iterator<Item = (String, usize)> {
    let integers = [8, 16, 32, 64].map(|bits| (format!("int{bits}"), bits / 8));
    let floats =
        [32, 64, 128].map(|bits| [(format!("real{bits}"), bits / 8), (format!("complex{bits}"), bits / 4)]);
    integers.into_iter().chain(floats.into_iter().flatten())
}

fn mpich_sizes() -> String {
    let modern = numeric_types().map(|(name, bytes)| (format!("x{name}"), bytes));
    let modern = modern.chain([("character".into(), 1), ("logical".into(), 4)]);
    let modern = modern
        .map(|(name, bytes)| format!("ALIAS(__mpi_f08_types_MOD_mpi_sizeof_{name}, size_is_{bytes});\n"));
    let by_size = [(1, "ch ch1 i1"), (2, "i2"), (4, "i i4 l l4 r r4"), (8, "i8 d r8 cx cx8"), (16, "cx16")];
    let plain = by_size.into_iter().map(|(bytes, names)| {
        let names = names
            .split(' ')
            .flat_map(|name| ["", "v"].map(|end| format!("__mpi_sizeofs_MOD_mpi_sizeof_{name}{end}")));
        aliases(&format!("size_is_{bytes}"), names)
    });
    modern.chain(plain).collect()
}

fn open_mpi_sizes() -> String {
    let types = numeric_types().chain([("character".into(), 1), ("logical".into(), 4)]);
    let of_type = |(name, bytes): (String, usize)| {
        let ranks = (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]);
        let names =
            ranks.flat_map(|rank| ["mpi", "pmpi"].map(|prefix| format!("{prefix}_sizeof_{name}_{rank}_")));
        aliases(&format!("size_is_{bytes}"), names)
    };
    types.map(of_type).collect()
}
