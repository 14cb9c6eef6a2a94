.PHONY: test-hypaced

test-hypaced: build
	@$(APT) iproute2 procps tshark util-linux
	$(PYTEST) tests/hypaced

LIVE_TESTS += test-hypaced
