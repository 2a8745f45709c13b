//! The table of constants against an MPI's `mpi.h` and `mpif.h`.

use dalsegno_bindings::{Abi, Constant, Sort, classes};
use dalsegno_tests::Sandbox;
use dalsegno_tests::mpi::{Builder, Program, output_of};

/// What the front ends and `mpi/src/abi/status.rs` take for granted, in each ABI.
const LAYOUT: [(&str, [i64; 3]); 11] = [
    ("sizeof(MPI_Status)", [20, 24, 32]),
    ("offsetof(MPI_Status, MPI_SOURCE)", [8, 0, 0]),
    ("offsetof(MPI_Status, MPI_TAG)", [12, 4, 4]),
    ("offsetof(MPI_Status, MPI_ERROR)", [16, 8, 8]),
    ("sizeof(MPI_Comm)", [4, 8, 8]),
    ("sizeof(MPI_File)", [8; 3]),
    ("sizeof(MPI_Aint) + sizeof(MPI_Count) + sizeof(MPI_Offset)", [24; 3]),
    ("MPI_IN_PLACE", [-1, 1, 1]),
    ("MPI_BOTTOM", [0; 3]),
    ("MPI_STATUS_IGNORE", [1, 0, 0]),
    ("MPI_STATUSES_IGNORE", [1, 0, 0]),
];

pub fn agree(mpi: Builder) {
    let (abi, classes) = (mpi.abi(), classes());
    let mut checks: String =
        LAYOUT.map(|(what, values)| format!("SAME({what}, {});\n", values[abi as usize])).concat();
    for class in &classes {
        for constant in class.constants.iter().filter(|constant| constant.name.starts_with("MPI")) {
            checks += &check_in_c(abi, constant, class.sort == Sort::Handles && class.name != "Key");
        }
    }
    let c = format!(
        "#define OMPI_OMIT_MPI1_COMPAT_DECLS 0\n#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n\
         #define SAME(what, ours) if ((long)(what) == (long)(ours)) puts(\"same\"); else puts(#what)\n\
         int main(void) {{\n{checks}}}\n"
    );
    assert!(all_same(mpi, "check.c", &c) > 150);
    if abi == Abi::OpenMpi {
        let handles =
            classes.iter().filter(|class| class.sort == Sort::Handles).flat_map(|class| &class.constants);
        // A name that this version lacks is an implicit real.
        let check = |constant: &Constant| {
            let (name, value) = (constant.name, constant.value(abi)?);
            Some(format!(
                "if (digits({name}) > 24 .and. {name} /= {value}) &\nprint '(A)', '{name}'\nif (digits({name}) > 24) print '(A)', 'same'\n"
            ))
        };
        let checks: String = handles.filter_map(check).collect();
        assert!(
            all_same(mpi, "check.f90", &format!("implicit real (a-z)\ninclude 'mpif.h'\n{checks}end\n"))
                > 100
        );
    }
}

/// A handle is a macro, which an older version may lack or define as the null handle.
fn check_in_c(abi: Abi, constant: &Constant, is_handle: bool) -> String {
    let name = constant.name;
    let ours = match (constant.object.filter(|_| abi == Abi::OpenMpi), constant.value(abi)) {
        (Some(object), _) => format!("&{object}"),
        (None, Some(value)) => value.to_string(),
        (None, None) => return format!("#ifdef {name}\nputs(\"{name} is lacking\");\n#endif\n"),
    };
    match is_handle {
        true => format!(
            "#ifdef {name}\nif ((long){name} != (long)MPI_DATATYPE_NULL) {{ SAME({name}, {ours}); }}\n#endif\n"
        ),
        false if name == "MPI_ERR_SESSION" => format!("#if MPI_VERSION > 3\nSAME({name}, {ours});\n#endif\n"),
        false => format!("SAME({name}, {ours});\n"),
    }
}

/// Returns how many lines the program printed.
fn all_same(mpi: Builder, name: &str, source: &str) -> usize {
    let sandbox = Sandbox::new().with_file(name, source);
    output_of(mpi.compiler(name.as_ref()).current_dir(sandbox.path("")).args(["-w", name]));
    let printed = Program::new(sandbox.path("a.out")).alone().succeeded().stdout;
    assert_eq!(printed.replace("same\n", ""), "");
    printed.lines().count()
}
