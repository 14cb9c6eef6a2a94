.PHONY: identity-tools test-identity test-ml-kem bench-identity

# Debian 12's OpenSSL has no ML-KEM. OPENSSL_LIB is a folder with the libcrypto.so.3 of 3.5 or later.
CONDA_OPENSSL := $(PACER_CACHE)/openssl-3.5
OPENSSL_LIB ?= $(CONDA_OPENSSL)/lib

identity-tools: build
	@$(APT) iproute2 procps tshark util-linux
	@$(PIP) 'noiseprotocol==0.3.*' cryptography

test-identity: identity-tools
	$(PYTEST) tests/identity

$(CONDA_OPENSSL)/lib/libcrypto.so.3:
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, or set OPENSSL_LIB to a folder with OpenSSL 3.5's libcrypto." >&2; exit 1; }
	micromamba create -q -y -p $(CONDA_OPENSSL) --override-channels -c conda-forge openssl=3.5

test-ml-kem: identity-tools $(OPENSSL_LIB)/libcrypto.so.3
	export LD_LIBRARY_PATH=$(OPENSSL_LIB); \
	python -c 'from pacer.abi.handshake import library; assert library().hs_has_kem()'; \
	$(PYTEST) tests/identity --deselect tests/identity/test_users.py

# As in: make bench-identity BENCH='--only handshakes --rounds 1'
bench-identity: identity-tools
	@$(APT) iperf3
	@PYTHONPATH=scripts $(VENV)/bin/python -m bench.identities $(BENCH)

LIVE_TESTS += test-identity
