# Cross-compiles pacer-client for one SYSTEM. `make client`, at the top, runs it for each.
#
#   make -f client/Makefile SYSTEM=linux-arm64 ZIG=... SOURCES=...
#
# SOURCES has the trees of libuv and Mbed TLS. The few files of theirs that are needed are built
# once, beside them.

TARGET_linux-x86_64 := x86_64-linux-gnu.2.28
TARGET_linux-arm64 := aarch64-linux-gnu.2.28
TARGET_windows-x86_64 := x86_64-windows-gnu
TARGET_macos-arm64 := aarch64-macos.11.0
TARGET_macos-x86_64 := x86_64-macos.11.0
TARGET := $(or $(TARGET_$(SYSTEM)),$(error SYSTEM=$(SYSTEM) is not one that the client knows))
OS := $(firstword $(subst -, ,$(SYSTEM)))

UV := $(SOURCES)/libuv1
TLS := $(SOURCES)/mbedtls
EVEREST := $(TLS)/3rdparty/everest
UV_UNIX := async core dl fs getaddrinfo getnameinfo loop loop-watcher pipe poll process proctitle \
	random-devurandom signal stream tcp thread tty udp
UV_linux := $(addprefix unix/,$(UV_UNIX) linux procfs-exepath random-getrandom random-sysctl-linux)
UV_macos := $(addprefix unix/,$(UV_UNIX) bsd-ifaddrs darwin darwin-proctitle fsevents kqueue \
	random-getentropy)
UV_windows := win/*
TLS_windows := platform
THEIRS := $(wildcard $(UV)/src/*.c $(UV_$(OS):%=$(UV)/src/%.c)) \
	$(patsubst %,$(TLS)/library/%.c,aes aesce aesni block_cipher constant_time gcm md \
		platform_util sha256 $(TLS_$(OS))) $(EVEREST)/library/Hacl_Curve25519_joined.c
OURS := $(wildcard client/*.c hypace/core/*.c hypace/core/*/*.c hypace/host/*.c) bridge/frames.c \
	gpace/core/flow.c gpace/core/pump.c $(addprefix handshake/,desk.c greeting.c noise.c)

DEFINES_linux := -D_GNU_SOURCE
DEFINES_macos := -D_DARWIN_UNLIMITED_SELECT=1 -D_DARWIN_USE_64_BIT_INODE=1
DEFINES_windows := -DWIN32_LEAN_AND_MEAN -D_WIN32_WINNT=0x0a00 -DMBEDTLS_PLATFORM_C
LIBS_windows := $(addprefix -l,advapi32 dbghelp iphlpapi ole32 psapi shell32 user32 userenv winmm ws2_32)
SUFFIX_windows := .exe
VERSION := $(shell sed -n "s/^  version: '\(.*\)',/\1/p" meson.build)

CC := $(ZIG) cc -target $(TARGET)
CFLAGS := -std=gnu11 -O2 -g0 -ffunction-sections -fdata-sections -fstack-protector-strong \
	-fno-strict-aliasing $(DEFINES_$(OS)) -isystem $(UV)/include -isystem $(TLS)/include \
	-isystem $(EVEREST)/include -iquote client '-DMBEDTLS_CONFIG_FILE="mbedtls_options.h"'
THEIR_FLAGS := -w -I$(UV)/src -I$(TLS)/library -I$(EVEREST)/include/everest \
	-I$(EVEREST)/include/everest/kremlib -DMBEDTLS_ECDH_VARIANT_EVEREST_ENABLED=
OUR_FLAGS := -Wall -Wextra -Wshadow -Wvla -Wmissing-prototypes -Wno-unused-parameter -Werror \
	-Wno-missing-field-initializers -Iinclude -iquote . -isystem $(EVEREST)/include/everest \
	'-DPACER_VERSION="$(VERSION)"'

KEPT := $(SOURCES)/$(SYSTEM)-$(shell echo $(ZIG) $(CFLAGS) $(THEIR_FLAGS) | \
	cat - client/mbedtls_options.h | cksum | cut -d' ' -f1)
BUILT := build/client/objects/$(SYSTEM)
OBJECTS := $(THEIRS:$(SOURCES)/%.c=$(KEPT)/%.o) $(OURS:%.c=$(BUILT)/%.o)

build/client/pacer-client-$(SYSTEM)$(SUFFIX_$(OS)): $(OBJECTS)
	$(CC) -O2 -s -o $@ $^ $(LIBS_$(OS))

$(KEPT)/%.o: $(SOURCES)/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(THEIR_FLAGS) -c -o $@.$$$$.o $< && mv $@.$$$$.o $@

$(BUILT)/%.o: %.c client/Makefile
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(OUR_FLAGS) -MMD -MP -MF $(@:.o=.d) -c -o $@ $<

-include $(OURS:%.c=$(BUILT)/%.d)
