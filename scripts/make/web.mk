.PHONY: test-web bench-web

test-web: build
	@$(APT) postgresql tcpdump
	$(PYTEST) tests/web

bench-web: build nginx-module
	@$(APT) mariadb-server mediawiki openssl php-apcu php-fpm php-intl php-mysql python3.11-doc \
		tcpdump
	scripts/bench-web

LIVE_TESTS += test-web
