.PHONY: border border-tools demo-border test-border bench-border

# Unpacked, since installing chrony would replace the machine's own time service.
BORDER_TOOLS := $(PACER_CACHE)/border-tools

border: build
	@$(APT) clang iproute2 libbpf-dev procps util-linux
	@[ -e build/meson/border.bpf.o ] || { meson setup --reconfigure build/meson >/dev/null; $(NINJA); }

$(BORDER_TOOLS)/ready:
	@$(APT) libcap2 libedit2 libgnutls30 libnettle8 libseccomp2
	mkdir -p $(@D)
	cd $(@D) && { apt-get -qq download chrony tayga || { apt-get -qq update; apt-get -qq download chrony tayga; }; }
	cd $(@D) && for package in *.deb; do dpkg-deb -x "$$package" .; done
	touch $@

border-tools: border $(BORDER_TOOLS)/ready
	@$(APT) ethtool wireguard-go wireguard-tools

demo-border: border
	@pacer demo border

test-border: border-tools
	@$(APT) bind9-dnsutils dnsmasq-base g++ libcrypto++-dev
	@$(PIP) 'hypothesis==6.*'
	@# Ten rotations are mostly waiting, so the other tests run meanwhile.
	PATH=$$PATH:$(BORDER_TOOLS)/usr/sbin $(PYTEST) tests/border/test_programs.py & \
	$(PYTEST) tests/border --ignore tests/border/test_programs.py || failed=1; \
	wait $$! && exit $${failed-0}

bench-border: border-tools
	@$(APT) iperf3
	@[ -x $(WIREGUARD) ] || GOBIN=$(dir $(WIREGUARD)) \
		go install golang.zx2c4.com/wireguard@$(WIREGUARD_VERSION) || true
	@PATH=$(dir $(WIREGUARD)):$$PATH:$(BORDER_TOOLS)/usr/sbin PYTHONPATH=scripts \
		$(VENV)/bin/python -m bench.border $(BENCH)

LIVE_TESTS += test-border
