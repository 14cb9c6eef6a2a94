.PHONY: visits-tools check-visits test-visits visits-classes bench-visits audit-visits

visits-tools: build nginx-module
	@$(APT) chromium iproute2 nginx openssl procps tcpdump util-linux
	@$(PIP) 'playwright==1.*'

check-visits: build
	$(PYTEST) tests/visits/test_classes.py

test-visits: visits-tools
	$(PYTEST) tests/visits/test_browser.py

visits-classes: visits-tools
	@$(APT) apache2-doc
	scripts/bench-visits cluster

bench-visits: visits-classes
	scripts/bench-visits cost
	scripts/bench-visits readers

audit-visits: visits-classes
	scripts/bench-visits audit

CHECKS += check-visits
LIVE_TESTS += test-visits
