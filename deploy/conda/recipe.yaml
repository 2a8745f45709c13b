# For rattler-build, with the packages of conda-forge. It builds the checkout that it is in.
package:
  name: dalsegno
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - export ROCKSDB_LIB_DIR="$PREFIX/lib" LIBCLANG_PATH="$BUILD_PREFIX/lib"
    - cargo build --locked --release --target-dir target -p dalsegno-cli -p dalsegno-mpi
    - deploy/install "target/$CARGO_BUILD_TARGET/release/dalsegno" "$PREFIX"
    # The compiler has put its own folder into each file's search path.
    - cd "$PREFIX/lib/dalsegno/lib"
    - patchelf --set-rpath '$ORIGIN' libmpi*.so.* libdalsegno_shim.so
    - patchelf --set-rpath "$PREFIX/lib" libdalsegno_mpi.so libdalsegno_journal.so "$PREFIX/bin/dalsegno"
  dynamic_linking:
    # A job keeps a copy of the command and its libraries in its own folder, from where a relative path would
    # not lead to RocksDB. So the paths stay absolute, and conda rewrites them when it installs the package.
    binary_relocation: false

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ compiler("rust") }}
    - ${{ stdlib("c") }}
    - patchelf
    # For the bindings to RocksDB.
    - clang
    - libclang
  host:
    # RocksDB's other builds have jemalloc, and crash when they ask glibc's malloc about its blocks.
    - rocksdb 9.11.* *_default
  run:
    - rocksdb 9.11.* *_default

tests:
  - script:
      - dalsegno mpi-folder
      - timeout 120 dalsegno drill -n 4 --kills 3 --seed 1 </dev/null

about:
  summary: Fault-tolerant MPI that restarts only the rank that died
  description: |
    Dalsegno logs a job's messages and replays them to a restarted rank, so that the job ends with the same output
    and files. It runs programs that were built for MPICH or Open MPI, and can be installed beside either.
