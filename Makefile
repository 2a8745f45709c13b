PREFIX ?= /usr/local
CARGO ?= cargo
# The seeds that `make soak` drills, as FIRST-LAST.
SEEDS ?= 1-50
# And those that it simulates.
SIMULATED ?= 1-200000
TARGET := $(or $(CARGO_TARGET_DIR),target)
DALSEGNO := $(TARGET)/release/dalsegno
# Tests that start processes or threads have time limits of their own. This one catches the rest.
TEST := timeout 30m $(CARGO) test --locked --workspace --features verbs
IN_GUEST := --config 'target."cfg(unix)".runner = ["$(CURDIR)/deploy/softroce-run"]'

.PHONY: build check-rdma demo deps install lint soak test test-systems

build: deps
	$(CARGO) build --locked --release --features verbs -p dalsegno-cli -p dalsegno-examples

deps:
	@deploy/install-deps build

demo: build
	$(DALSEGNO) drill -n 4 --kills 3 --seed 1 </dev/null

install: build
	install -D -m 755 $(DALSEGNO) "$(DESTDIR)$(PREFIX)/bin/dalsegno"

test: deps
	$(TEST)

test-systems: deps
	$(TEST) --features systems --test systems
	$(TEST) --features systems $(IN_GUEST) --test conformance --test pipeline -- over_verbs
	$(TEST) --features systems $(IN_GUEST) --test rdma -- --test-threads 1

# The same on this machine's own RDMA device, and then the benchmark.
check-rdma: build
	$(TEST) --features systems --test conformance --test pipeline --test rdma -- --skip on_soft_roce
	$(DALSEGNO) bench overhead --transport verbs --log buffered --rdma-source log,user </dev/null

soak: deps
	DRILL_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --features verbs --test drills
	SIMULATOR_SEEDS=$(SIMULATED) $(CARGO) test --locked --workspace --features verbs --test simulator

lint:
	@deploy/install-deps build lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	shellcheck .ci/run deploy/install-deps deploy/softroce-run deploy/softroce-init
