.PHONY: test-service

test-service: build
	@$(APT) postgresql
	$(PYTEST) tests/service

BATCH_TESTS += test-service
