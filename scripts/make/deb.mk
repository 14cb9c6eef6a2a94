.PHONY: deb test-deb test-pip

DEB_SOURCE := build/deb/pacer

# Builds from a copy, since a package's clean step would take the checkout's own build with it.
deb:
	@$(APT) build-essential git lintian
	@$(APT) $$(sed -n '/^Build-Depends:/,/^[A-Z]/s/^ //p' debian/control | \
		{ [ "$$(uname -m)" = x86_64 ] && cat || grep -v amd64; } | \
		sed -E 's/[ ,].*//; s/-compat//; s/dh-sequence-(python|dkms).*/dh-\1/; /dh-sequence/d')
	@[ "$$(dpkg-parsechangelog -S Version)" = $(VERSION) ] || \
		{ echo "Add version $(VERSION) to debian/changelog." >&2; false; }
	rm -rf build/deb dist/*.deb && mkdir -p $(DEB_SOURCE) dist
	$(TRACKED) -z | xargs -0 cp -P --parents -t $(DEB_SOURCE)
	cd $(DEB_SOURCE) && env -u MAKEFLAGS PATH=/usr/sbin:/usr/bin:/sbin:/bin \
		DEB_BUILD_OPTIONS="$${DEB_BUILD_OPTIONS-noautodbgsym}" \
		dpkg-buildpackage --build=binary --no-sign > ../log 2>&1 || { tail -30 ../log; false; }
	lintian --fail-on error,warning build/deb/*.changes
	cp build/deb/*.deb dist

test-deb: deb
	@$(APT) debootstrap systemd-container
	tests/deb/run dist/*.deb

test-pip:
	@$(APT) build-essential clang git haproxy iproute2 libbpf-dev procps libssl-dev pkg-config python3-dev python3-venv
	@$(APT) $(KEYS_PACKAGES)
	tests/pip/run
