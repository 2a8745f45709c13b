//! The objects whose addresses are Open MPI's predefined handles.

use super::list;
use crate::abi::Abi;
use crate::constants::handle_classes;

pub fn source() -> String {
    let (mut source, mut kinds) = (String::new(), Vec::new());
    for (index, class) in handle_classes().enumerate() {
        for constant in &class.constants {
            if let Some((object, number)) = constant.object.zip(constant.value(Abi::OpenMpi)) {
                source += &format!("OBJECT({object}, {}, {index}, {number});\n", bytes(class.name));
            }
        }
        let addresses = class.constants.iter().map(|its| its.object.unwrap_or("0").to_owned());
        source += &format!("static const void *const objects{index}[] = {{{}}};\n", list(addresses));
        kinds.push(format!("objects{index}"));
    }
    source + &format!("const void *const *const objects[] = {{{}}};\n", list(kinds))
}

/// A program's copy of an object has Open MPI's size, and the loader complains if ours differs.
fn bytes(kind: &str) -> usize {
    match kind {
        "Group" | "Info" | "Message" | "Request" => 256,
        "Errhandler" => 1024,
        "File" => 1536,
        "Op" => 2048,
        _ => 512,
    }
}
