# hypacectl, for dom0. Needs libyajl-dev and libxen-dev, or XEN_PREFIX=<the usr folder of an unpacked one>.

PREFIX ?= /usr/local
O ?= .
CFLAGS ?= -O2 -g
CFLAGS += -std=gnu11 -Wall -Wextra -Wshadow -Werror
CPPFLAGS += -D_GNU_SOURCE -I../../../include
LDLIBS += -lxencall -lxenctrl -lxenstore -lxlutil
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
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system hypace-reservations.service

tidy:
	clang-tidy --quiet *.c -- $(CPPFLAGS) $(CFLAGS)
