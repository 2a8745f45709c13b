PREFIX ?= /usr/local
CARGO ?= cargo
# The seeds that `make soak` drills, as FIRST-LAST.
SEEDS ?= 1-50
# And those that it simulates.
SIMULATED ?= 1-200000
# And the random programs of file calls that it kills.
JOURNAL_SEEDS ?= 1-1000
# The inputs that `make fuzz` tries on each property.
FUZZ_CASES ?= 200000
TARGET := $(or $(CARGO_TARGET_DIR),target)
DALSEGNO := $(TARGET)/release/dalsegno
VENV := $(TARGET)/venv
# Tests that start processes or threads have time limits of their own. This one catches the rest.
TEST := timeout 30m $(CARGO) test --locked --workspace
IN_GUEST := --config 'target."cfg(unix)".runner = ["$(CURDIR)/deploy/softroce-run"]'
STRICT := -fsyntax-only -Wall -Werror
# tests/programs/packaged is left as its users would write it.
PYTHON := bench mpi/python examples/mpi examples/drills tests/programs/conformance tests/programs/faults \
	tests/programs/journal tests/programs/users
PYTHON_LINT := mpi/python/ruff.toml

.PHONY: bench build check-rdma conda deb demo deps dist fuzz install lint soak test test-apps test-deps test-nfs test-packages test-systems

build: deps
	$(CARGO) build --locked --release -p dalsegno-cli -p dalsegno-mpi -p dalsegno-examples

deps:
	@deploy/install-deps build

test-deps:
	@deploy/install-deps build mpi
	@deploy/python-env $(VENV) mpi hdf5

demo: build
	$(DALSEGNO) drill -n 4 --kills 3 --seed 1 </dev/null

# BENCH may choose, as in "--tables peers --rows tcp --repeats 3".
bench: build
	$(CARGO) build --locked --release -p dalsegno-os --example bare
	@deploy/install-deps mpi bench
	@deploy/python-env $(VENV) packaged bench
	@deploy/python-env $(TARGET)/mpich mpich
	PYTHONPATH=bench $(VENV)/bin/python -B -m peers $(DALSEGNO) $(TARGET)/bench $(BENCH)

install: build
	deploy/install $(DALSEGNO) "$(DESTDIR)$(PREFIX)"

deb: build
	@deploy/install-deps deb
	deploy/package deb $(DALSEGNO) $(TARGET)

dist: deps
	@deploy/install-deps dist
	deploy/with-old-glibc $(TARGET)/old-glibc $(CARGO) build --locked --release -p dalsegno-cli -p dalsegno-mpi
	deploy/package dist $(TARGET)/old-glibc/release/dalsegno $(TARGET)

# The index would keep the size of an earlier package of the same name.
conda:
	@deploy/conda-env $(TARGET)/rattler-build rattler-build
	rm -rf $(TARGET)/conda/linux-*
	mkdir -p $(TARGET)/conda
	$(TARGET)/rattler-build/bin/rattler-build build --recipe deploy/conda --channel conda-forge --output-dir $(TARGET)/conda
	chmod 644 $(TARGET)/conda/linux-*/*.conda

test: test-deps
	$(TEST)

test-systems: test-deps
	@deploy/install-deps packaged inspection cluster
	@deploy/python-env $(VENV) packaged
	$(TEST) --features systems --test systems --test packaged --test abis
	$(TEST) --features systems --test journal -- a_stranger io_uring gains_privileges
	$(TEST) --features systems --test users -- the_tutorial
	$(TEST) --features systems --test inspection -- browser debuggers
	$(TEST) --features systems --test slurm_and_ssh -- --test-threads 3
	RESUME_SEEDS=1-25 $(TEST) --features systems --test resume -- killed_at_random_moments
	$(TEST) --features systems $(IN_GUEST) --test conformance --test pipeline -- over_verbs
	$(TEST) --features systems $(IN_GUEST) --test rdma -- --test-threads 1

# Applications from Debian and conda-forge, and conda-forge's MPIs. One at a time, as they print their times.
test-apps: test-deps
	@deploy/install-deps packaged applications
	$(TEST) --features systems --test applications -- --test-threads 1 --show-output
	$(TEST) --features systems --test abis -- --ignored

# Installs what is committed in each way, and tries it as a user would.
test-packages: test-deps deb dist conda
	@deploy/install-deps packaged modules
	deploy/test-packages $(TARGET)

test-nfs: build
	deploy/test-nfs $(DALSEGNO)

# The RDMA tests on this machine's own device, and its rate, as one page.
check-rdma: build test-deps
	@deploy/install-deps fabric
	@deploy/check-rdma $(DALSEGNO) $(TEST) --features systems --no-fail-fast --test conformance --test pipeline --test rdma -- \
		--skip on_soft_roce --skip over_model

soak: test-deps test-packages test-nfs
	DRILL_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --test drills --test lines
	DRILL_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --test mpi -- --include-ignored
	CLUSTER_SEEDS=$(SEEDS) RESUME_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --test cluster --test resume
	SOAK=1 DRILL_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --test snapshots
	$(CARGO) test --locked --workspace --features systems --test packaged -- --ignored --nocapture
	JOURNAL_SEEDS=$(JOURNAL_SEEDS) $(CARGO) test --locked --workspace --test journal -- random_programs
	UNDO_SEEDS=20000 $(CARGO) test --locked --workspace --lib -- random_calls_are_undone
	SIMULATOR_SEEDS=$(SIMULATED) $(CARGO) test --locked --workspace --test simulator

fuzz: deps
	FUZZ_CASES=$(FUZZ_CASES) $(CARGO) test --locked --workspace --test decoders

lint:
	@deploy/install-deps build mpi lint
	@deploy/python-env $(VENV) mpi bench lint
	$(CARGO) fmt --all --check
	$(CARGO) fmt --check --manifest-path examples/drills/cargo/Cargo.toml
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	shellcheck $$(grep -rlE '^#!.*\b(ba)?sh\b' .ci deploy)
	$(CC) $(STRICT) -Wextra -DFAMILY_LIST='{"", {""}}' mpi/shim/*.c
	$(CC) $(STRICT) mpi/front_ends/*.c mpi/front_ends/fortran.h
	$(CC) $(STRICT) -fopenmp -Impi/include bench/programs/*.c examples/mpi/*.c tests/programs/*/*.c
	$(CXX) $(STRICT) -Impi/include $(filter-out %/classes.cpp,$(wildcard tests/programs/*/*.cpp))
	mpicxx.mpich $(STRICT) tests/programs/loading/classes.cpp
	gfortran $(STRICT) -J$(TARGET) mpi/fortran/*.f90
	$(VENV)/bin/ruff check --no-cache --config $(PYTHON_LINT) $(PYTHON)
	$(VENV)/bin/ruff format --no-cache --config $(PYTHON_LINT) --check $(PYTHON)
	$(VENV)/bin/mypy --strict --cache-dir $(TARGET)/mypy bench/peers mpi/python/dalsegno examples/mpi examples/drills
