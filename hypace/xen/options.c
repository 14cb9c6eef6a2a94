// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The hypace= boot parameter. Each that names a NIC describes one more core. */
#include <xen/ctype.h>
#include <xen/init.h>
#include <xen/lib.h>
#include <xen/param.h>

#include "host.h"

#define IPV4_PREFIX 96

struct hypace_options __initdata hypace_options[HYPACE_CORES_MAX] = {
	[0 ... HYPACE_CORES_MAX - 1] = { .vf = NIC_WHOLE,
					 .epoch_us = CONFIG_HYPACE_EPOCH_US,
					 .batch = CONFIG_HYPACE_BATCH,
					 .heap_mb = CONFIG_HYPACE_HEAP_MB },
};
unsigned int __initdata hypace_options_count;
const char *__initdata hypace_options_error;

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

static const char *__init parse_ipv4(const char *text, struct net_ip *ip)
{
	unsigned int byte = 0;

	ip->bytes[10] = ip->bytes[11] = 0xff;
	for (int i = 0; i < 4; i++) {
		text = parse_number(i ? after(text, ".") : text, 0, 255, &byte);
		ip->bytes[12 + i] = byte;
	}
	return text;
}

/* Groups with colons between them, on either side of a ::. Adds their bytes to *count. */
static const char *__init parse_groups(const char *text, uint8_t *bytes, unsigned int *count)
{
	while (isxdigit(*text)) {
		const char *end;
		unsigned long group = simple_strtoul(text, &end, 16);

		if (end - text > 4 || tolower(text[1]) == 'x' || *count == sizeof(struct net_ip))
			return NULL;
		bytes[(*count)++] = group >> 8;
		bytes[(*count)++] = group;
		text = end + (end[0] == ':' && isxdigit(end[1]));
	}
	return text;
}

static const char *__init parse_ipv6(const char *text, struct net_ip *ip)
{
	unsigned int before = 0, count;
	struct net_ip read;

	text = parse_groups(text, read.bytes, &before);
	count = before;
	if (after(text, "::"))
		text = parse_groups(text + 2, read.bytes, &count);
	else if (count < sizeof(read))
		return NULL;
	memcpy(ip->bytes, read.bytes, before);
	memcpy(ip->bytes + sizeof(read) - (count - before), read.bytes + before, count - before);
	return net_family_of(ip) == NET_IPV6 ? text : NULL;
}

static const char *__init parse_ip(const char *text, struct net_ip *ip)
{
	const char *mark = strpbrk(text, ":,");

	*ip = (struct net_ip){};
	text = mark && *mark == ':' ? parse_ipv6(text, ip) : parse_ipv4(text, ip);
	return net_is_set(ip) ? text : NULL;
}

static const char *__init parse_nic(const char *text, pci_sbdf_t *sbdf)
{
	unsigned int segment = 0, bus = 0, slot = 0, function = 0;

	text = parse_pci(text, &segment, &bus, &slot, &function);
	*sbdf = PCI_SBDF(0, bus, slot, function);
	return segment ? NULL : text;
}

static const char *__init parse_item(const char *text, struct hypace_options *options,
				     const char **hint)
{
	struct net_subnet *subnet;
	const char *value;
	struct net_ip ip;

	if ((value = after(text, "nic="))) {
		*hint = "nic= takes a PCI address in segment 0, such as 03:00.0";
		return parse_nic(value, &options->nic);
	}
	if ((value = after(text, "vf="))) {
		*hint = "vf= takes the number of a virtual function, from 0 to 6";
		return parse_number(value, 0, 6, &options->vf);
	}
	if ((value = after(text, "ip="))) {
		unsigned int skipped;

		*hint = "ip= takes an address and a prefix length, such as 192.0.2.10/24 or 2001:db8::10/64";
		value = parse_ip(value, &ip);
		skipped = net_family_of(&ip) == NET_IPV4 ? IPV4_PREFIX : 0;
		subnet = &options->net.subnets[net_family_of(&ip)];
		subnet->address = ip;
		value = parse_number(after(value, "/"), 1, 127 - skipped, &subnet->prefix);
		subnet->prefix += skipped;
		return value;
	}
	if ((value = after(text, "gateway="))) {
		*hint = "gateway= takes an address, such as 192.0.2.1 or fe80::1";
		value = parse_ip(value, &ip);
		options->net.subnets[net_family_of(&ip)].gateway = ip;
		return value;
	}
	if ((value = after(text, "vlan="))) {
		*hint = "vlan= takes a number from 1 to 4094";
		return parse_number(value, 1, 4094, &options->net.vlan);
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
	*hint = "hypace= takes only nic=, vf=, ip=, gateway=, vlan=, cpu=, epoch=, batch= and heap=";
	return NULL;
}

/* The console is not up yet, so the reason waits for hypace_init(). */
static int __init cf_check parse_options(const char *text)
{
	unsigned int count = hypace_options_count;
	const char *hint;

	if (!count || (strstr(text, "nic=") && hypace_options[count - 1].nic.sbdf))
		count++;
	if (count > HYPACE_CORES_MAX) {
		hypace_options_error = "hypace= can name 8 NICs at most";
		return -EINVAL;
	}
	hypace_options_count = count;
	do {
		text = parse_item(text, &hypace_options[count - 1], &hint);
		if (!text || (*text && *text != ',')) {
			hypace_options_error = hint;
			return -EINVAL;
		}
	} while (*text++);
	return 0;
}
custom_param("hypace", parse_options);
