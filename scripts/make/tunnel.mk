.PHONY: demo check-cli test-live test-promises bench-start

demo: build
	@pacer demo

check-cli: build
	$(PYTEST) tests/cli

test-live: build
	@$(APT) curl iproute2 memcached nginx openssl procps python3.11-doc util-linux wrk
	$(PYTEST) tests/live

test-promises: build
	@$(APT) binutils procps
	$(PYTEST) tests/promises

bench-start: build
	@scripts/bench-start

CHECKS += check-cli
LIVE_TESTS += test-live test-promises
