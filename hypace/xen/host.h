/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The engine's host in Xen. It has two sides, which share no lock:
 *
 * - The reserved CPU (loop.c, engine.c) alone touches the NIC, the engines and the cipher.
 * - Hypercalls (hypercall.c, control.c, region.c) run on other CPUs under control_lock. They do all
 *   that is slow or can fail, and hand the rest over as a tenant's `request`.
 */
#ifndef HYPACE_XEN_HOST_H
#define HYPACE_XEN_HOST_H

#include <xen/guest_access.h>
#include <xen/lib.h>
#include <xen/sched.h>

#include <pacer/hypercall.h>

#include "host/driver.h"
#include "nic.h"

#define HYPACE_BATCH_MAX 128

/* Tenants read these, and Xen has no names for them. */
#define LINUX_EAFNOSUPPORT 97
#define LINUX_EHOSTUNREACH 113

#define hypace_log(level, format, ...) printk(level "HyPace: " format "\n", ##__VA_ARGS__)

/* options.c */

struct hypace_options {
	bool wanted;
	const char *error; /* Why HyPace cannot start. */
	pci_sbdf_t nic;
	uint32_t address, netmask, gateway;
	unsigned int cpu, epoch_us, batch, heap_mb;
};

extern struct hypace_options hypace_options;

/* boot.c */

extern bool hypace_running;

/* cipher.c */

extern const struct hp_cipher hypace_cipher;

/* Returns NULL, or why the CPU will not do. */
const char *hypace_cipher_check(unsigned int cpu);
bool hypace_random(uint8_t *seed, size_t bytes);
void hypace_wipe(void *secret, size_t bytes);

/* region.c */

struct region {
	mfn_t *frames;
	unsigned int count, held;
	void *mapped;
};

/* Both return -ERESTART to be preempted, and go on from there when called again. */
int region_hold(struct region *region, struct domain *d, uint64_t frames, unsigned int count);
int region_release(struct region *region);

/* control.c */

enum tenant_state {
	TENANT_DETACHED,
	TENANT_ATTACHING,
	TENANT_ATTACHED,
	TENANT_DETACHING
};
enum tenant_request {
	REQUEST_NONE,
	REQUEST_START,
	REQUEST_COMMAND,
	REQUEST_STOP
};

struct tenant {
	/* Under control_lock. While there is an engine, the reserved CPU may read them. */
	struct domain *domain; /* NULL in a free slot. */
	uint16_t first_port, last_port;
	struct hypace_resources granted, used;
	enum tenant_state state;
	bool revoked;
	struct pacer_limits limits;
	struct region region;
	void *memory;

	/* Set by the control side when it is REQUEST_NONE, and cleared by the reserved CPU. */
	enum tenant_request request;
	/* These belong to the reserved CPU while there is a request, and otherwise to control. */
	struct hp_host host;
	struct pacer_command command;

	/* Written by the reserved CPU. */
	struct hp_engine *engine;
	uint16_t ports[PACER_ENDPOINTS_MAX]; /* By endpoint; 0 if it is not bound. */
	struct hp_tenant driven;
	bool stopping, has_arrivals;
	uint64_t send_errors, last_send_errno;
};

extern struct tenant hypace_tenants[CONFIG_HYPACE_MAX_DOMAINS];

#define for_each_tenant(tenant)                                                             \
	for (tenant = hypace_tenants; tenant < hypace_tenants + ARRAY_SIZE(hypace_tenants); \
	     tenant++)

/* Each takes control_lock, and may return -ERESTART. */
int control_attach(struct domain *d, struct hypace_attach *attach);
int control_detach(struct domain *d);
/* `*submitted` carries over from one try to the next. */
int control_command(struct domain *d, struct pacer_command *command, bool *submitted);
int control_allow(struct domain *d, const struct hypace_domain *grant);
int control_revoke(struct domain *d);
int control_next_domain(struct hypace_domain *description);
void control_describe_host(struct hypace_host *host);

/* engine.c: the reserved CPU's work for tenants. */

struct arrival {
	struct net_datagram datagram;
	uint8_t *payload;
	struct tenant *tenant; /* These two are engine.c's own. */
	unsigned int endpoint;
};

/* Gives the epoch's arrivals to the tenants that have their ports. */
void engines_route(struct arrival *arrivals, unsigned int count);
/* These four are the driver's. */
uint64_t cf_check engine_arrival(struct hp_driver *driver, struct hp_tenant *driven);
bool cf_check engine_receive(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch,
			     uint64_t ns);
bool cf_check engine_prepare(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch);
void cf_check engine_finish(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch);
/* Serves one request, with tenants in turn. */
void engines_serve(struct hp_driver *driver);

/* loop.c */

extern struct nic hypace_nic;
/* Written by the reserved CPU. Others may read single words. */
extern struct hypace_host hypace_status;

void loop_init(void);
/* Adds a datagram to the batch. Returns 0, or Linux's errno. */
int loop_send(const struct net_datagram *datagram, const uint8_t *payload);

#endif
