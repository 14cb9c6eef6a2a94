// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The hypace= boot parameter. */
#include <xen/ctype.h>
#include <xen/init.h>
#include <xen/lib.h>
#include <xen/param.h>

#include "host.h"

struct hypace_options __ro_after_init hypace_options = {
	.epoch_us = CONFIG_HYPACE_EPOCH_US,
	.batch = CONFIG_HYPACE_BATCH,
	.heap_mb = CONFIG_HYPACE_HEAP_MB,
};

/* Each parser returns what follows its value, or NULL. */
static const char *__init parse_number(const char *text, unsigned int low, unsigned int high,
				       unsigned int *number)
{
	unsigned long value = 0;

	if (!text || !isdigit(*text))
		return NULL;
	while (isdigit(*text) && value <= high)
		value = 10 * value + (*text++ - '0');
	*number = value;
	return value >= low && value <= high ? text : NULL;
}

static const char *__init after(const char *text, const char *word)
{
	return text && !strncmp(text, word, strlen(word)) ? text + strlen(word) : NULL;
}

static const char *__init parse_address(const char *text, uint32_t *address)
{
	unsigned int byte = 0;

	for (int i = 0; i < 4; i++) {
		text = parse_number(i ? after(text, ".") : text, 0, 255, &byte);
		*address = *address << 8 | byte;
	}
	return text;
}

static const char *__init parse_nic(const char *text, pci_sbdf_t *sbdf)
{
	unsigned int segment = 0, bus = 0, slot = 0, function = 0;

	text = parse_pci(text, &segment, &bus, &slot, &function);
	*sbdf = PCI_SBDF(0, bus, slot, function);
	return segment ? NULL : text;
}

static const char *__init parse_item(const char *text, const char **hint)
{
	struct hypace_options *options = &hypace_options;
	unsigned int prefix;
	const char *value;

	if ((value = after(text, "nic="))) {
		*hint = "nic= takes a PCI address in segment 0, such as 03:00.0";
		return parse_nic(value, &options->nic);
	}
	if ((value = after(text, "ip="))) {
		*hint = "ip= takes an address and a prefix length, such as 192.0.2.10/24";
		value = parse_address(value, &options->address);
		value = parse_number(after(value, "/"), 1, 31, &prefix);
		options->netmask = value ? ~0u << (32 - prefix) : 0;
		return value;
	}
	if ((value = after(text, "gateway="))) {
		*hint = "gateway= takes an address, such as 192.0.2.1";
		return parse_address(value, &options->gateway);
	}
	if ((value = after(text, "cpu="))) {
		*hint = "cpu= takes the number of a CPU other than 0";
		return parse_number(value, 1, NR_CPUS - 1, &options->cpu);
	}
	if ((value = after(text, "epoch="))) {
		*hint = "epoch= takes microseconds, from 20 to 100000";
		return parse_number(value, 20, 100000, &options->epoch_us);
	}
	if ((value = after(text, "batch="))) {
		*hint = "batch= takes a number of cells, from 2 to 128";
		return parse_number(value, 2, HYPACE_BATCH_MAX, &options->batch);
	}
	if ((value = after(text, "heap="))) {
		*hint = "heap= takes MiB, from 1 to 4096";
		return parse_number(value, 1, 4096, &options->heap_mb);
	}
	*hint = "hypace= takes only nic=, ip=, gateway=, cpu=, epoch=, batch= and heap=";
	return NULL;
}

/* The console is not up yet, so the reason waits for hypace_init(). */
static int __init cf_check parse_options(const char *text)
{
	const char *hint;

	hypace_options.wanted = true;
	do {
		text = parse_item(text, &hint);
		if (!text || (*text && *text != ',')) {
			hypace_options.error = hint;
			return -EINVAL;
		}
	} while (*text++);
	return 0;
}
custom_param("hypace", parse_options);
