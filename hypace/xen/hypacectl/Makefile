# hypacectl, for dom0. Needs libxen-dev, or XEN_PREFIX=<the usr folder of an unpacked one>.

PREFIX ?= /usr/local
O ?= .
CFLAGS ?= -O2 -g
CFLAGS += -std=gnu11 -Wall -Wextra -Wshadow -Werror
CPPFLAGS += -I../../../include
LDLIBS += -lxencall -lxenctrl -lxenstore
ifdef XEN_PREFIX
libraries := $(XEN_PREFIX)/lib/x86_64-linux-gnu
CPPFLAGS += -isystem $(XEN_PREFIX)/include
LDFLAGS += -L$(libraries) -Wl,-rpath-link,$(libraries)
endif

.PHONY: install tidy

$(O)/hypacectl: $(wildcard *.[ch] ../../../include/pacer/*.h)
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) $(LDLIBS)

install: $(O)/hypacectl
	install -D $< $(DESTDIR)$(PREFIX)/sbin/hypacectl

tidy:
	clang-tidy --quiet *.c -- $(CPPFLAGS) $(CFLAGS)
