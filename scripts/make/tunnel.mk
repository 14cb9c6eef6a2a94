.PHONY: check-cli

check-cli: build
	$(PYTEST) tests/cli

CHECKS += check-cli
