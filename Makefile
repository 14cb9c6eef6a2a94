# Every target installs what it needs on a fresh Debian 12. Each area of the project keeps
# its targets in scripts/make/, and adds them to CHECKS (quick) or TESTS (the rest).

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:

VENV := $(CURDIR)/.venv
APT := scripts/apt-install
PIP := $(VENV)/bin/pip install --quiet
PYTEST := $(VENV)/bin/python -m pytest
export PATH := $(VENV)/bin:$(PATH):/usr/sbin:/sbin
# Large downloads that outlive a checkout: kernels, Xen's source.
export PACER_CACHE ?= $(HOME)/.cache/pacer

CHECKS :=
TESTS :=
include $(sort $(wildcard scripts/make/*.mk))

.PHONY: build check test clean

$(VENV)/ready: scripts/requirements.txt
	@$(APT) build-essential libssl-dev pkg-config python3 python3-venv git
	@[ "$$(uname -m)" != x86_64 ] || $(APT) libipsec-mb-dev
	/usr/bin/python3 -m venv $(VENV)
	$(PIP) -r $<
	echo $(CURDIR)/cli > "$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/pacer.pth"
	printf '#!/bin/sh\nexec "%s" -m pacer "$$@"\n' $(VENV)/bin/python > $(VENV)/bin/pacer
	chmod +x $(VENV)/bin/pacer
	touch $@

build/meson/build.ninja: | $(VENV)/ready
	meson setup build/meson -Dtests=true -Dwerror=true >/dev/null

# The links give cli/pacer the layout of the installed package, so .venv/bin/pacer runs the
# checkout in place.
build: $(VENV)/ready build/meson/build.ninja
	@ninja -C build/meson --quiet
	@for folder in attacks profpace schedules; do ln -sfn ../../$$folder cli/pacer/$$folder; done
	@ln -sfn ../../build/meson cli/pacer/_native
	@ln -sfn ../../include/pacer cli/pacer/include

check: $(CHECKS)

test: check $(TESTS)

clean:
	rm -rf build dist $(addprefix cli/pacer/,_native attacks include profpace schedules)
