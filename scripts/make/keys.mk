.PHONY: keys-tools demo-keys test-keys bench-keys

KEYS_PACKAGES := libengine-pkcs11-openssl libp11-kit-dev libtss2-dev nginx python3-dev swtpm swtpm-tools

# tpm2-pytss is compiled as it is installed, so it is not in requirements.txt.
keys-tools: build
	@$(APT) $(KEYS_PACKAGES)
	@python -c 'import tpm2_pytss' 2>/dev/null || $(PIP) 'tpm2-pytss>=3.0'

demo-keys: keys-tools
	@pacer demo keys

test-keys: keys-tools
	@$(APT) dpkg-dev haproxy postgresql softhsm2 tpm2-tools
	@scripts/build-pkcs11-provider >/dev/null
	$(PYTEST) tests/keys

# For one part, briefly: make bench-keys BENCH='--only fleet --nodes 1000'
bench-keys: keys-tools
	@$(APT) curl iproute2 util-linux wrk
	@PYTHONPATH=scripts python -m bench_keys $(BENCH)

LIVE_TESTS += test-keys
