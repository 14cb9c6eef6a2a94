.PHONY: test-path

test-path: build
	@$(APT) iproute2 util-linux
	$(PYTEST) tests/path

LIVE_TESTS += test-path
