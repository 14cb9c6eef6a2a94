.PHONY: demo check-cli test-live

demo: build
	@pacer demo

check-cli: build
	$(PYTEST) tests/cli

test-live: build
	@$(APT) curl iproute2 memcached nginx openssl procps python3.11-doc util-linux wrk
	$(PYTEST) tests/live

CHECKS += check-cli
LIVE_TESTS += test-live
