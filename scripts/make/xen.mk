.PHONY: vm-tools menuconfig

vm-tools:
	@$(APT) qemu-system-x86 busybox-static kmod python3-kconfiglib

menuconfig:
	@$(APT) python3-kconfiglib
	/usr/bin/python3 -m menuconfig Kconfig
