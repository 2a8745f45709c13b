PREFIX ?= /usr/local
CARGO ?= cargo
# The seeds that `make soak` drills, as FIRST-LAST.
SEEDS ?= 1-50
TARGET := $(or $(CARGO_TARGET_DIR),target)
DALSEGNO := $(TARGET)/release/dalsegno

.PHONY: build demo deps install lint soak test test-systems

build: deps
	$(CARGO) build --locked --release -p dalsegno-cli -p dalsegno-examples

deps:
	@deploy/install-deps build

demo: build
	$(DALSEGNO) drill -n 4 --kills 3 --seed 1 </dev/null

install: build
	install -D -m 755 $(DALSEGNO) "$(DESTDIR)$(PREFIX)/bin/dalsegno"

# Tests that start processes or threads have limits of their own. This one catches the rest.
test: deps
	timeout 30m $(CARGO) test --locked --workspace

test-systems: deps
	timeout 30m $(CARGO) test --locked -p dalsegno-tests --features systems --test systems

soak: deps
	DRILL_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --test drills

lint:
	@deploy/install-deps build lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	shellcheck .ci/run deploy/install-deps
