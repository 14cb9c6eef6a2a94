.PHONY: vm-tools menuconfig xen xen-deb xen-guests check-xen test-xen demo-xen

XEN_OUT := build/xen
XEN_UNIT_CFLAGS := -std=gnu11 -O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined \
	-fno-sanitize-recover -Iinclude -Ihypace/xen

vm-tools:
	@$(APT) qemu-system-x86 busybox-static kmod python3-kconfiglib

menuconfig:
	@$(APT) python3-kconfiglib
	/usr/bin/python3 -m menuconfig Kconfig

xen:
	@$(APT) build-essential flex bison libssl-dev python3-kconfiglib libyajl-dev
	scripts/build-xen $(XEN_OUT)

# dist/xen-hypace_VERSION_amd64.deb
xen-deb:
	@$(APT) build-essential dpkg-dev flex bison libssl-dev python3-kconfiglib libyajl-dev
	scripts/package-xen dist

# The parts of the Xen host that are freestanding run here too.
check-xen:
	@$(APT) build-essential libssl-dev
	@mkdir -p $(XEN_OUT)
	hypace/xen/extract-openssl $(XEN_OUT)/openssl.o
	$(CC) $(XEN_UNIT_CFLAGS) -o $(XEN_OUT)/test-aes tests/xen/test-aes.c hypace/xen/aes*.c \
		$(XEN_OUT)/openssl.o -lcrypto
	$(CC) $(XEN_UNIT_CFLAGS) -o $(XEN_OUT)/test-net tests/xen/test-net.c hypace/xen/ne{t,ighbour}.c
	$(XEN_OUT)/test-aes
	$(XEN_OUT)/test-net

$(XEN_OUT)/rogue/frames.ko: tests/xen/rogue/frames.c
	@install -D -C -m 644 -t $(@D) $< $(<D)/Kbuild
	@$(call KBUILD,"$$(scripts/vm/fetch kernel 6.1)/build",$(@D)) -s modules

xen-guests: build vm-tools modules nginx-module
	@$(APT) curl iproute2 python3.11-doc util-linux

test-xen: xen xen-guests $(XEN_OUT)/rogue/frames.ko
	$(PYTEST) -s -v -v --timeout 900 tests/xen

demo-xen: xen xen-guests
	PYTHONPATH=tests:scripts python -m xen.demo

VM_TESTS += test-xen
CHECKS += check-xen
