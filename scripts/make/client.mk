.PHONY: client client-tools test-client bench-client

CLIENT_SYSTEMS := linux-x86_64 linux-arm64 windows-x86_64 macos-arm64
ZIG_VERSION := 0.14.1
ZIG_HOME := $(PACER_CACHE)/client/zig-$(ZIG_VERSION)

$(ZIG_HOME)/ziglang/zig: | $(VENV)/ready
	$(PIP) --upgrade --target $(ZIG_HOME) ziglang==$(ZIG_VERSION)

# Leaves build/client/pacer-client-SYSTEM, and the licences that must go with a copy of one.
client: $(ZIG_HOME)/ziglang/zig
	@sources=$$(scripts/vm/fetch client-sources); \
	export ZIG_GLOBAL_CACHE_DIR=$(PACER_CACHE)/client/zig-cache; \
	export ZIG_LOCAL_CACHE_DIR=$$ZIG_GLOBAL_CACHE_DIR; \
	for system in $(CLIENT_SYSTEMS); do \
		$(MAKE) -s -j$$(nproc) -f client/Makefile SYSTEM=$$system ZIG=$< SOURCES=$$sources; \
	done; \
	tail -n +1 LICENSES/MIT $$sources/{libuv1/LICENSE*,mbedtls/LICENSE} \
		$(<D)/{LICENSE,lib/libc/mingw/COPYING} | \
		sed 's|$(PACER_CACHE)/||' > build/client/LICENSES.txt
	@wc -c build/client/pacer-client-* | sed '$$d'

client-tools: build client
	@$(APT) chromium curl dnsmasq-base bind9-dnsutils iproute2 libc6-arm64-cross nginx openssl \
		procps python3.11-doc qemu-user util-linux wine wine64

test-client: client-tools
	$(PYTEST) tests/client

bench-client: client-tools
	python scripts/bench-client

LIVE_TESTS += test-client
