.PHONY: test-web

test-web: build
	$(PYTEST) tests/web

LIVE_TESTS += test-web
