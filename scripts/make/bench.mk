.PHONY: bench bench-path bench-page

# Debian's wireguard-go is older and several times slower, so it would be an unfair peer.
WIREGUARD_VERSION := v0.0.0-20261024220952-b3bc704ef0ee
WIREGUARD := $(PACER_CACHE)/wireguard-go-$(WIREGUARD_VERSION)/wireguard

# BENCH names benchmarks and options, as in: make bench BENCH='goodput --rounds 3'
bench: build nginx-module
	@$(APT) curl iperf3 iproute2 openssl procps stunnel4 tcpdump util-linux wireguard-tools
	@[ -x $(WIREGUARD) ] || GOBIN=$(dir $(WIREGUARD)) \
		go install golang.zx2c4.com/wireguard@$(WIREGUARD_VERSION) || true
	@PYTHONPATH=scripts $(VENV)/bin/python -m bench $(BENCH) \
		$$([ ! -x $(WIREGUARD) ] || echo --wireguard $(WIREGUARD))

# For one case, briefly: make bench-path BENCH='lossy --rtt 100 --loss 1 --rounds 1 --seconds 5'
bench-path: override BENCH += --table paths
bench-path: bench

bench-page: override BENCH += --write
bench-page: bench
