.PHONY: module install-module install-libpacer modules test-gpace test-kernel

VERSION := $(shell sed -n "s/^  version: '\(.*\)',/\1/p" meson.build)
PREFIX ?= /usr/local
KDIR ?= /lib/modules/$(shell uname -r)/build
# The VMs boot the first, and the module is only built for the second.
KERNEL_SERIES ?= 6.1 6.12
NEWEST_SERIES := 7.3
STAGE_MODULE = $(APT) build-essential python3-kconfiglib && gpace/kernel/stage $(1) $(VERSION)
# Our own variables would override Kbuild's.
KBUILD = MAKEFLAGS= make --no-print-directory -j$$(nproc) -C $(1) M=$(CURDIR)/$(2)

# For the kernel whose headers are in KDIR.
module:
	@$(call STAGE_MODULE,build/module)
	$(call KBUILD,$(KDIR),build/module) modules

install-module:
	@$(call STAGE_MODULE,$(DESTDIR)/usr/src/gpace-$(VERSION))
	install -D -m 644 -t $(DESTDIR)/etc/udev/rules.d gpace/kernel/60-gpace.rules
	echo gpace | install -D -m 644 /dev/stdin $(DESTDIR)/etc/modules-load.d/gpace.conf
ifeq ($(DESTDIR),)
	@$(APT) dkms
	dkms install gpace/$(VERSION)
endif

install-libpacer: build
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include gpace/lib/pacer.h
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include/pacer include/pacer/*.h
	install -d $(DESTDIR)$(PREFIX)/lib/pkgconfig
	$(AR) crs $(DESTDIR)$(PREFIX)/lib/libpacer.a build/meson/libpacer.a.p/*.o
	install -m 644 build/meson/libpacer.so $(DESTDIR)$(PREFIX)/lib/libpacer.so.1
	ln -sf libpacer.so.1 $(DESTDIR)$(PREFIX)/lib/libpacer.so
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' gpace/lib/libpacer.pc.in \
		> $(DESTDIR)$(PREFIX)/lib/pkgconfig/libpacer.pc

# build/module-SERIES/gpace.ko, for the kernels that the VMs boot. Any warning is an error.
modules: $(addprefix module-,$(KERNEL_SERIES))

module-%:
	@$(call STAGE_MODULE,build/$@)
	@$(call KBUILD,"$$(scripts/vm/fetch kernel $*)/build",build/$@) -s W=1 KCFLAGS=-Werror modules

test-gpace: build
	@$(APT) iproute2 pkg-config util-linux
	$(PYTEST) tests/gpace

# The kernels run side by side, since each spends much of its time waiting for a schedule.
test-kernel: build vm-tools modules nginx-module
	@$(APT) curl dkms nginx openssl procps python3.11-doc sparse
	printf '%s\n' $(KERNEL_SERIES) | xargs -P2 -I{} env KERNEL_SERIES={} $(PYTEST) tests/kernel

LIVE_TESTS += test-gpace
VM_TESTS += test-kernel
BATCH_TESTS += module-$(NEWEST_SERIES)
