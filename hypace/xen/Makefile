# Read by Xen's build, once `apply` has copied this folder to xen/arch/x86/hypace.

engine := $(patsubst $(srcdir)/%.c,%.o,$(wildcard $(srcdir)/core/*.c $(srcdir)/core/*/*.c \
	$(srcdir)/host/*.c))

obj-y += aes.o aes-self-test.o boot.o cipher.o control.o engine.o hypercall.o loop.o
obj-y += neighbour.o net.o openssl.o options.o region.o
obj-y += e1000e.o igb.o igbvf.o intel.o nic.o pci.o rings.o
obj-y += $(sort $(engine))

CFLAGS-y += -I$(srcdir)/include -I$(srcdir)/core -Wno-declaration-after-statement

$(obj)/openssl.o: $(src)/extract-openssl
	CC="$(CC)" LD="$(LD)" OBJCOPY="$(OBJCOPY)" $(SHELL) $< $@
