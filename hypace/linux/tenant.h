/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A tenant: an engine, its region and its ports. The thread of its link makes and frees it, and
 * lends it to a core in between. All but init and free run on that core.
 */
#ifndef HYPACED_TENANT_H
#define HYPACED_TENANT_H

#include <pacer/link.h>

#include "batch.h"

struct hd_tenant {
	struct pacer_limits limits;
	struct hp_engine *engine;
	void *memory, *region;
	int bell;
	struct hd_endpoint *endpoints[PACER_ENDPOINTS_MAX];
	struct hd_batch batch;

	uint64_t earliest; /* the engine has seen the epochs before this one */
	uint64_t running;  /* the epoch that was prepared and not yet finished, or HP_NEVER */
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
		   const struct hd_timing *timing, int *bell);
void hd_tenant_free(struct hd_tenant *tenant);

/* The next epoch in which the engine has work or an arrival, or HP_NEVER. */
uint64_t hd_tenant_due(const struct hd_tenant *tenant, const struct hd_timing *timing);

/* Gives the engine what had arrived by `ns`, as far as the epoch's budget goes. */
void hd_tenant_receive(struct hd_tenant *tenant, uint64_t epoch, uint64_t ns);

/* Has the engine build the batch. */
void hd_tenant_prepare(struct hd_tenant *tenant, uint64_t epoch);

/* `epoch` is the one that was prepared, or a later one if that was missed. */
void hd_tenant_finish(struct hd_tenant *tenant, uint64_t epoch);

#endif
