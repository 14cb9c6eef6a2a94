.PHONY: demo-relay check-relay test-relay bench-relay

# Unpacked, since installing tor would start it, and it would call the public network.
RELAY_TOOLS := $(PACER_CACHE)/relay-tools

demo-relay: build
	@pacer demo relay

check-relay: build
	@$(PIP) 'noiseprotocol==0.3.*'
	$(PYTEST) tests/relay --ignore tests/relay/test_network.py

test-relay: build
	@$(APT) chromium curl iproute2 mount nginx openssl tcpdump util-linux
	$(PYTEST) tests/relay/test_network.py

$(RELAY_TOOLS)/ready:
	@$(APT) libcap2 libevent-2.1-7 liblzma5 libseccomp2 libssl3 libsystemd0 libzstd1 zlib1g
	mkdir -p $(@D)
	cd $(@D) && { apt-get -qq download tor || { apt-get -qq update; apt-get -qq download tor; }; }
	cd $(@D) && dpkg-deb -x tor_*.deb .
	touch $@

# BENCH has options, as in: make bench-relay BENCH='--seconds 30 --loss 0 2'
bench-relay: build $(RELAY_TOOLS)/ready
	@$(APT) iproute2 procps util-linux
	@PATH=$(RELAY_TOOLS)/usr/bin:$$PATH PYTHONPATH=scripts python -m bench.relay $(BENCH)

CHECKS += check-relay
LIVE_TESTS += test-relay
