/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A tenant: an engine, its region and its ports. The thread of its link makes and frees it, and
 * lends it to a core in between. All but init and free run on that core.
 */
#ifndef HYPACED_TENANT_H
#define HYPACED_TENANT_H

#include <pacer/link.h>

#include "../host/driver.h"
#include "batch.h"

struct hd_tenant {
	struct hp_tenant driven;
	struct pacer_limits limits;
	struct hp_engine *engine;
	void *memory, *region;
	int bell;
	struct hd_endpoint *endpoints[PACER_ENDPOINTS_MAX];
	struct hd_batch batch;

	uint32_t received; /* cells given to the engine for the epoch that it is to run next */
	unsigned int first_endpoint; /* whose turn it is */
};

/* Both are set before the first tenant is made. */
extern const struct hp_cipher *hd_cipher;
extern int hd_key_file; /* where traffic keys go, or -1 */

/*
 * Returns 0 or an errno, and on success the tenant's end of the bell. The limits must be in range.
 * Whatever the result, hd_tenant_free() cleans up.
 */
int hd_tenant_init(struct hd_tenant *tenant, const struct pacer_limits *limits, int region_fd,
		   const struct hp_timing *timing, int *bell);
void hd_tenant_free(struct hd_tenant *tenant);

/* The rest are what the driver asks of a host. */
uint64_t hd_tenant_arrival(const struct hd_tenant *tenant);
bool hd_tenant_receive(struct hd_tenant *tenant, uint64_t epoch, uint64_t ns);
bool hd_tenant_prepare(struct hd_tenant *tenant, uint64_t epoch);
void hd_tenant_finish(struct hd_tenant *tenant, uint64_t epoch);

#endif
