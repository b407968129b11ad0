# Most fleet tests wait on API servers, so more of them run at once than there are cores.
TEST_THREADS ?= 8
# Dozens of API servers share the cores, so a second thread in each would only spin.
test chaos: export GOMAXPROCS ?= 1
LOCKSTEP = cargo run --locked --quiet --

.PHONY: demo demo-down test chaos bench generate lint

## Start a hub and three members, and show Lockstep at work. The fleet keeps running.
demo:
	cargo build --locked
	@$(LOCKSTEP) demo down >/dev/null
	@$(LOCKSTEP) demo up
	@examples/tour.sh .demo

demo-down:
	@$(LOCKSTEP) demo down

## Unit tests, and fleet tests on real API servers. `make test ONLY=refusal` runs those whose names match,
## and `make test AGENTS=all` joins the members of every fleet through agents.
test:
	cargo test --locked --no-fail-fast -- --test-threads $(TEST_THREADS) $(ONLY)

## Writers against two replicas under faults. SEED is a number, a list ("1 2 3") or a range (1-20); JOBS run at once.
chaos:
	CHAOS_SEEDS="$(or $(SEED),1)" CHAOS_DECKS=$(or $(DECKS),2) CHAOS_JOBS=$(or $(JOBS),5) \
		cargo test --locked --test fleet -- --nocapture chaos::

## Write manifests/crds and docs/reference.md from the Rust types.
generate:
	$(LOCKSTEP) generate

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

## The release build on real API servers, against the floor. `make bench ONLY=speed` runs one part.
bench:
	cargo bench --locked --bench fleet -- $(ONLY)
