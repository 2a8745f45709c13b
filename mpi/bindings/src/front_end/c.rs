//! The entry points for C.

use super::{aliases, list};
use crate::calls::Call;

pub fn import(call: &Call) -> String {
    format!(
        "{} dalsegno_mpi_{}({}const Caller *);\n",
        result(call),
        call.name,
        "word, ".repeat(call.parameters.len())
    )
}

pub fn entry_point(call: &Call) -> String {
    let (name, words) = (call.name, (0..call.parameters.len()).map(|place| format!("p{place}")));
    let parameters = list(words.clone().map(|word| format!("word {word}")));
    let work = forward(call, words.collect(), "c_caller");
    let function = format!("{} PMPI_{name}({parameters}) {{ return {work}; }}\n", result(call));
    function + &aliases(&format!("PMPI_{name}"), [format!("MPI_{name}")])
}

pub fn extension(name: &str) -> String {
    let function =
        format!("int P{name}(void) {{ return dalsegno_mpi_absent(\"{name}\", 0, 0, &c_caller); }}\n");
    function + &aliases(&format!("P{name}"), [name.to_owned()])
}

/// The expression that passes a call on to the library.
pub(super) fn forward(call: &Call, mut arguments: Vec<String>, caller: &str) -> String {
    let Call { name, section, .. } = call;
    if call.is_supported() {
        arguments.push(format!("&{caller}"));
        return format!("dalsegno_mpi_{name}({})", list(arguments));
    }
    let comm = call.comm().map_or("0".into(), |place| format!("&(word){{{}}}", arguments[place]));
    format!("dalsegno_mpi_absent(\"MPI_{name}\", \"{section}\", {comm}, &{caller})")
}

pub(super) fn result(call: &Call) -> &'static str {
    match call.returns {
        "double" => "double",
        _ if call.can_fail() => "int",
        _ => "word",
    }
}
