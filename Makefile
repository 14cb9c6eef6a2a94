# Every target installs what it needs on a fresh Debian 12. Each area of the project keeps
# its targets in scripts/make/, and adds them to CHECKS (quick), LIVE_TESTS (which keep real time),
# VM_TESTS (which boot QEMU) or BATCH_TESTS (which only compute).

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:

VENV := $(CURDIR)/.venv
APT := scripts/apt-install
PIP := $(VENV)/bin/pip install --quiet
NINJA := flock build/meson ninja -C build/meson --quiet
PYTEST := $(VENV)/bin/python -m pytest
export PATH := $(VENV)/bin:$(PATH):/usr/sbin:/sbin
# Large downloads that outlive a checkout: kernels, Xen's source.
export PACER_CACHE ?= $(HOME)/.cache/pacer

# A top-level folder with an __init__.py is a part, and becomes pacer.FOLDER.
PARTS := $(patsubst %/__init__.py,%,$(wildcard */__init__.py))

CHECKS :=
LIVE_TESTS :=
VM_TESTS :=
BATCH_TESTS :=
include $(sort $(wildcard scripts/make/*.mk))

.PHONY: build check test clean

$(VENV)/ready: scripts/requirements.txt
	@$(APT) build-essential libp11-kit-dev libssl-dev pkg-config python3 python3-venv git
	@[ "$$(uname -m)" != x86_64 ] || $(APT) libipsec-mb-dev
	/usr/bin/python3 -m venv $(VENV)
	$(PIP) -r $<
	echo $(CURDIR)/python > "$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/pacer.pth"
	printf '#!/bin/sh\nexec "%s" -m pacer "$$@"\n' $(VENV)/bin/python > $(VENV)/bin/pacer
	chmod +x $(VENV)/bin/pacer
	touch $@

build/meson/build.ninja: | $(VENV)/ready
	meson setup build/meson -Dtests=true -Dwerror=true >/dev/null

# The links give python/pacer the layout of the installed package, so .venv/bin/pacer runs the
# checkout in place.
build: $(VENV)/ready build/meson/build.ninja
	@$(NINJA)
	@for folder in $(PARTS) schedules; do ln -sfn ../../$$folder python/pacer/$$folder; done
	@ln -sfn ../../build/meson python/pacer/_native
	@ln -sfn ../../include/pacer python/pacer/include

check: $(CHECKS)

# Live tests and VMs mostly wait, so they run side by side, and the others on the CPU time that is
# left, which is why their time limit is long. What several need is made first.
test: check tensorflow nginx-module apache-module
	@PYTEST_TIMEOUT=1800 nice -n 19 $(MAKE) -s -k $(BATCH_TESTS) > build/batch.log 2>&1 & batch=$$!; \
	$(MAKE) -s -k $(VM_TESTS) > build/vm.log 2>&1 & vm=$$!; \
	$(MAKE) -s -k $(LIVE_TESTS) || failed=1; \
	wait $$vm || failed=1; \
	wait $$batch || failed=1; \
	cat build/vm.log build/batch.log; exit $${failed-0}

clean:
	rm -rf build dist $(addprefix python/pacer/,_native include schedules $(PARTS))
