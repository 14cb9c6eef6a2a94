.PHONY: check-pseudonyms test-pseudonyms bench-pseudonyms demo-pseudonyms

PSEUDONYMS_PACKAGES := haproxy iproute2 nftables procps util-linux

demo-pseudonyms: build
	@$(APT) haproxy util-linux
	@pacer demo pseudonyms

check-pseudonyms: build
	$(PYTEST) tests/pseudonyms/test_inputs.py

test-pseudonyms: build
	@$(APT) $(PSEUDONYMS_PACKAGES) chromium curl firefox-esr fonts-dejavu-core knot knot-dnsutils \
		libnss3-tools mount openssl postgresql
	@$(PIP) 'playwright==1.*'
	$(PYTEST) tests/pseudonyms

# BENCH has options, as in: make bench-pseudonyms BENCH='--only speed'
bench-pseudonyms: build
	@$(APT) $(PSEUDONYMS_PACKAGES) nginx
	@scripts/bench-pseudonyms $(BENCH)

CHECKS += check-pseudonyms
LIVE_TESTS += test-pseudonyms
