.PHONY: test-path

test-path: build nginx-module
	@$(APT) curl iproute2 nginx openssl procps python3.11-doc tcpdump util-linux
	$(PYTEST) tests/path

LIVE_TESTS += test-path
