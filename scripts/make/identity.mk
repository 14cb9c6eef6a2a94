.PHONY: identity-tools test-identity test-ml-kem

identity-tools: build
	@$(APT) iproute2 procps tshark util-linux
	@$(PIP) 'noiseprotocol==0.3.*' cryptography

test-identity: identity-tools
	$(PYTEST) tests/identity

# Debian 12's OpenSSL has no ML-KEM. OPENSSL_LIB names a folder with the libcrypto.so.3 of 3.5 or later.
test-ml-kem: identity-tools
	export LD_LIBRARY_PATH=$(OPENSSL_LIB); \
	python -c 'from pacer.abi.handshake import library; assert library().hs_has_kem()'; \
	$(PYTEST) tests/identity

LIVE_TESTS += test-identity
