// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* All that hypacectl asks of Xen and of xenstore. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xencall.h>
#include <xenctrl.h>
#include <xenstore.h>

#include "hypacectl.h"

#define NO_XEN "cannot reach Xen: %s. Run this as root in dom0."

void fail(int status, const char *format, ...)
{
	va_list arguments;

	fputs("hypacectl: ", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	exit(status);
}

int hypercall(enum hypace_op op, void *argument, size_t bytes)
{
	static xencall_handle *xen;
	void *buffer;
	int error;

	xen = xen ?: xencall_open(NULL, 0);
	buffer = xen ? xencall_alloc_buffer(xen, bytes) : NULL;
	if (!buffer)
		fail(EXIT_FAILURE, NO_XEN, strerror(errno));
	memcpy(buffer, argument, bytes);
	error = xencall2(xen, HYPACE_HYPERCALL, HYPACE_CALL(op), (uintptr_t)buffer) ? errno : 0;
	memcpy(argument, buffer, bytes);
	xencall_free_buffer(xen, buffer);

	switch (error) {
	case ENOSYS:
		fail(EXIT_FAILURE,
		     "this Xen was built without CONFIG_HYPACE, or with an older HyPace.");
	case EOPNOTSUPP:
		fail(EXIT_FAILURE,
		     "HyPace is off. Boot Xen with hypace=, or see `xl dmesg` for why "
		     "it did not start.");
	case EACCES:
		fail(EXIT_FAILURE, "this Xen has another version of HyPace. Use its hypacectl.");
	case EPERM:
	case EFAULT:
		fail(EXIT_FAILURE, NO_XEN, strerror(error));
	default:
		return error;
	}
}

bool find_core(unsigned int index, struct hypace_core *core)
{
	*core = (struct hypace_core){ .index = index };
	return !hypercall(HYPACE_OP_CORE, core, sizeof(*core));
}

struct hypace_core get_core(unsigned int index)
{
	struct hypace_core core;

	if (!find_core(index, &core))
		fail(EXIT_USAGE, "there is no core %u. hypacectl list shows them.", index);
	return core;
}

bool next_domain(unsigned int from, struct hypace_domain *domain)
{
	*domain = (struct hypace_domain){ .domain = from };
	return !hypercall(HYPACE_OP_NEXT_DOMAIN, domain, sizeof(*domain));
}

const char *domain_name(uint16_t id)
{
	static struct xs_handle *store;
	static char *name;
	char path[64];

	store = store ?: xs_open(0);
	snprintf(path, sizeof(path), "/local/domain/%u/name", id);
	free(name);
	name = store ? xs_read(store, XBT_NULL, path, NULL) : NULL;
	return name ?: "";
}

/* As in xl, digits are an id. */
uint16_t find_domain(const char *text)
{
	bool is_id = *text && !text[strspn(text, "0123456789")];
	xc_interface *xen = xc_interface_open(NULL, NULL, 0);
	xc_domaininfo_t info;

	if (!xen)
		fail(EXIT_FAILURE, NO_XEN, strerror(errno));
	for (uint32_t id = 0; xc_domain_getinfolist(xen, id, 1, &info) == 1; id = info.domain + 1) {
		if (is_id ? strtoul(text, NULL, 10) == info.domain
			  : *text && !strcmp(text, domain_name(info.domain))) {
			xc_interface_close(xen);
			return info.domain;
		}
	}
	fail(EXIT_USAGE, "there is no domain '%s'. `xl list` shows them.", text);
}
