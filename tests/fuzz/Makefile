# Builds the libFuzzer targets in build/fuzz. Run from the top of the checkout; see scripts/make/fuzz.mk.

OUT := build/fuzz
ENGINE_TARGETS := junk cells greetings rings commands
TARGETS := $(ENGINE_TARGETS) gpace classmap frames handshake

SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
# The depth of the stack varies with its address, and would make seeded runs differ.
COVER := -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
FLAGS = -std=gnu11 -O1 -g -fno-omit-frame-pointer -D_GNU_SOURCE -MMD \
	-Wall -Wextra -Wshadow -Wno-unused-parameter -Wno-missing-field-initializers -Werror \
	$(addprefix -I,include handshake hypace/core gpace/core gpace/web hypace/sim hypace/linux hypace/xen)

objects = $(patsubst %.c,$(OUT)/%.o,$(wildcard $(1)))
CORE := $(call objects,hypace/core/*.c hypace/core/*/*.c hypace/host/*.c)
GPACE := $(call objects,gpace/core/*.c)
RIG := $(call objects,hypace/sim/sim.c hypace/sim/apps.c hypace/sim/host.c hypace/sim/network.c \
	hypace/linux/cipher.c tests/fuzz/rig.c tests/fuzz/host.c)

all: $(addprefix $(OUT)/fuzz-,$(TARGETS))

$(CORE): FLAGS += -include tests/fuzz/redzones.h
$(OUT)/hypace/sim/sim.o: FLAGS += -Dmmap=fuzz_mmap -Dmunmap=fuzz_munmap
# An input is a program, not a packet, so the operands of comparisons would cost time and not help.
$(CORE) $(GPACE): COVER += -fno-sanitize-coverage=trace-cmp
# Coverage then counts only the product, and the search is not drawn to the scaffolding.
$(RIG) $(call objects,tests/fuzz/*.c): COVER :=

$(OUT)/%.o: %.c tests/fuzz/Makefile
	@mkdir -p $(@D)
	clang $(FLAGS) $(SANITIZE) $(COVER) -c -o $@ $<

$(addprefix $(OUT)/fuzz-,$(ENGINE_TARGETS)): $(CORE) $(GPACE) $(RIG)
$(addprefix $(OUT)/fuzz-,$(ENGINE_TARGETS)): LINK += -lcrypto -Wl,--wrap=hp_prepare,--wrap=hp_finish
$(OUT)/fuzz-greetings: LINK += -Wl,--wrap=hp_cmac
$(OUT)/fuzz-handshake: $(call objects,handshake/*.c)
$(OUT)/fuzz-handshake: LINK += -lcrypto
$(OUT)/fuzz-gpace: $(GPACE)
$(OUT)/fuzz-classmap: $(OUT)/gpace/web/classmap.o
$(OUT)/fuzz-frames: $(OUT)/hypace/xen/net.o $(OUT)/hypace/xen/neighbour.o

$(OUT)/fuzz-%: $(OUT)/tests/fuzz/%.o
	clang $(SANITIZE) -fsanitize=fuzzer -o $@ $^ $(LINK)

.SECONDARY:
-include $(shell find $(OUT) -name '*.d' 2>/dev/null)
