//! The entry points for Fortran, under the names and with the conventions of gfortran.

use super::{aliases, c, list};
use crate::abi::Abi;
use crate::calls::{Call, Form, Parameter, Role};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Binding {
    /// `mpif.h` and `use mpi`.
    Plain,
    /// Open MPI's `mpi_f08`. The compiler packs an array section.
    Modern,
    /// MPICH's `mpi_f08`, where a buffer comes as an array descriptor.
    Described,
}

/// These take a buffer only for its address.
const ADDRESS_ONLY: [&str; 9] = [
    "Get_address",
    "Address",
    "Free_mem",
    "Buffer_attach",
    "Comm_attach_buffer",
    "Session_attach_buffer",
    "Win_create",
    "Win_attach",
    "Win_detach",
];

pub fn entry_points(abi: Abi, call: &Call) -> Vec<String> {
    let Some(parameters) = call.in_fortran() else { return Vec::new() };
    let name = format!("mpi_{}", call.name.to_lowercase());
    let mut functions = Vec::new();
    let mut define = |binding, names: Vec<String>| {
        functions
            .push(function(call, &parameters, binding, &names[0]) + &aliases(&names[0], names[1..].to_vec()));
    };
    if call.small_form().is_none() {
        let with_pointer =
            call.parameters.iter().any(|its| its.name == "baseptr").then(|| format!("{name}_cptr"));
        let mut names: Vec<_> =
            [name.clone()].iter().chain(&with_pointer).flat_map(|name| plain_names(name)).collect();
        // Older modules of Open MPI name the functions so.
        names.extend(
            (abi == Abi::OpenMpi && !call.can_fail())
                .then(|| plain_names(&format!("{name}_f90")))
                .into_iter()
                .flatten(),
        );
        define(Binding::Plain, names);
    }
    match (abi, call.small_form()) {
        (Abi::Mpich, small) => {
            let suffix = if call.has_buffer() { "f08ts" } else { "f08" };
            // MPICH 4.0 has another name for a large-count form.
            let older = small.map(|small| format!("mpi_{}_{suffix}_large_", small.to_lowercase()));
            let names = [format!("{name}_{suffix}_")].into_iter().chain(older);
            define(
                Binding::Described,
                names.flat_map(|name| [name.replacen("mpi", "pmpir", 1), name]).collect(),
            );
        }
        (_, None) => define(Binding::Modern, vec![format!("p{name}_f08_"), format!("{name}_f08_")]),
        (_, Some(_)) => {}
    }
    functions
}

/// Nothing is known of its parameters, so it cannot return an error.
pub fn extension(abi: Abi, name: &str) -> String {
    let lower = name.to_lowercase();
    let profiled = if abi == Abi::Mpich { lower.replacen("mpix", "pmpixr", 1) } else { format!("p{lower}") };
    let modern = ["f08_", "f08ts_"]
        .into_iter()
        .flat_map(|end| [format!("{lower}_{end}"), format!("{profiled}_{end}")]);
    // MPICH 4.0's mpi_f08 has lost the X of these.
    let misnamed = lower
        .strip_prefix("mpix_delete")
        .into_iter()
        .flat_map(|rest| ["mpi", "pmpir"].map(|its| format!("{its}_delete{rest}_f08_")));
    let names: Vec<_> = plain_names(&lower).into_iter().chain(modern).chain(misnamed).collect();
    format!("void {}(void) {{ dalsegno_mpi_refuse(\"{name}\"); }}\n", names[0])
        + &aliases(&names[0], names[1..].to_vec())
}

/// As compilers spell an external procedure, with and without the profiling prefix.
pub(super) fn plain_names(name: &str) -> Vec<String> {
    let spellings = |name: String| [format!("{name}_"), format!("{name}__"), name.to_uppercase(), name];
    [format!("p{name}"), name.into()].into_iter().flat_map(spellings).collect()
}

fn function(call: &Call, parameters: &[(usize, &Parameter)], binding: Binding, name: &str) -> String {
    let caller = if binding == Binding::Plain { "mpif_caller" } else { "f08_caller" };
    let mut declared: Vec<_> = parameters.iter().map(|(place, _)| format!("void *p{place}")).collect();
    declared.extend(call.has_ierror().then(|| "int *ierror".into()));
    let strings = parameters.iter().filter(|(_, its)| its.role == Role::Text);
    declared.extend(strings.map(|(place, _)| format!("word len{place}")));
    let mut arguments = vec!["0".to_owned(); call.parameters.len()];
    for &(place, parameter) in parameters {
        arguments[place] = argument(call, place, parameter, binding);
    }
    let (declared, work) = (list(declared), c::forward(call, arguments, caller));
    if !call.can_fail() {
        return format!("{} {name}({declared}) {{ return {work}; }}\n", c::result(call));
    }
    let mut body = format!("int code = {work};");
    if work.contains("&staged") {
        let request = call.new_request().map_or("0".into(), |place| format!("code ? 0 : p{place}"));
        body = format!(
            "word staged = 0; {body} if (staged) dalsegno_mpi_unstage(staged, {request}, &{caller});"
        );
    }
    let report = if call.has_ierror() { "if (ierror) *ierror = code;" } else { "(void)code;" };
    format!("void {name}({declared}) {{ {body} {report} }}\n")
}

fn argument(call: &Call, place: usize, parameter: &Parameter, binding: Binding) -> String {
    match parameter.role {
        Role::Value(form) if matches!(call.fortran_form(form), Form::Int | Form::Handle) => {
            format!("*(int *)p{place}")
        }
        Role::Value(_) => format!("*(word *)p{place}"),
        Role::Text => format!("(word)&(Characters){{p{place}, len{place}}}"),
        Role::Buffer if binding != Binding::Described => format!("(word)p{place}"),
        // A descriptor begins with the address.
        Role::Buffer if ADDRESS_ONLY.contains(&call.small_form().unwrap_or(call.name)) => {
            format!("*(word *)p{place}")
        }
        Role::Buffer => format!("dalsegno_mpi_stage(p{place}, {}, &staged)", u8::from(!parameter.is_const)),
        // The program passes the buffer itself, which has no room for an address.
        Role::Opaque if parameter.name == "buffer_addr" && binding == Binding::Plain => {
            "(word)&(word){0}".into()
        }
        _ => format!("(word)p{place}"),
    }
}
