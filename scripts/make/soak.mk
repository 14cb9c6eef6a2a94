.PHONY: soak

MINUTES ?= 20

soak: build
	@$(APT) procps
	PYTHONPATH=tests python -m soak --minutes $(MINUTES)
