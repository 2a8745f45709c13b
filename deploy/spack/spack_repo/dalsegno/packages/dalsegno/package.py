import os
from pathlib import Path

from spack_repo.builtin.build_systems.generic import Package

from spack.package import *

CHECKOUT = Path(__file__).resolve().parents[6]


class Dalsegno(Package):
    """Fault-tolerant MPI that restarts only the rank that died. It runs programs that were built for MPICH
    or Open MPI, so they need no rebuilding."""

    # What is committed in the checkout that holds this recipe.
    git = CHECKOUT.as_uri()

    version("main", branch="main")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("rust@1.89:", type="build")
    # The bindings to RocksDB are made with libclang.
    depends_on("llvm+clang", type="build")
    depends_on("rocksdb@7.8:+shared")

    sanity_check_is_file = ["bin/dalsegno", "lib/dalsegno/lib/libdalsegno_mpi.so"]

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("ROCKSDB_LIB_DIR", self.spec["rocksdb"].libs.directories[0])
        env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)

    def install(self, spec: Spec, prefix: Prefix) -> None:
        cargo = which("cargo", required=True)
        # Spack's compiler wrapper records where RocksDB and the compiler's own libraries are.
        cargo.add_default_env("RUSTFLAGS", f"-Clinker={os.environ['CC']}")
        packages = ("--package=dalsegno-cli", "--package=dalsegno-mpi")
        cargo("build", "--locked", "--release", "--target-dir=target", f"--jobs={make_jobs}", *packages)
        lay_out = Executable(join_path(self.stage.source_path, "deploy", "install"))
        lay_out("target/release/dalsegno", prefix)

    def test_drill(self) -> None:
        """kill ranks of a heat simulation, and compare its results"""
        dalsegno = Executable(self.prefix.bin.dalsegno)
        dalsegno("drill", "-n", "4", "--kills", "3", "--seed", "1", timeout=120)
