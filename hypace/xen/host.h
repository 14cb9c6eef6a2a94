/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The engine's host in Xen. It has two sides, which share no lock:
 *
 * - A reserved CPU (loop.c, engine.c) alone touches its NIC, its engines and the cipher. There may
 *   be several, and each keeps all its state in a struct core.
 * - Hypercalls (hypercall.c, control.c, region.c) run on other CPUs under control_lock. They do all
 *   that is slow or can fail, and hand the rest over as a tenant's `request`.
 */
#ifndef HYPACE_XEN_HOST_H
#define HYPACE_XEN_HOST_H

#include <xen/guest_access.h>
#include <xen/lib.h>
#include <xen/sched.h>
#include <xen/tasklet.h>
#include <xen/timer.h>

#include <pacer/hypercall.h>

#include "host/driver.h"
#include "nic.h"

#define HYPACE_BATCH_MAX 128
/* Every cell may be acknowledged, and peers with longer epochs send in bursts. */
#define ARRIVALS_PER_CELL 4
#define ARRIVALS_MAX (ARRIVALS_PER_CELL * HYPACE_BATCH_MAX)

#define hypace_log(level, format, ...) printk(level "HyPace: " format "\n", ##__VA_ARGS__)

/* options.c */

struct hypace_options {
	pci_sbdf_t nic;
	struct net_config net;
	unsigned int vf, cpu, epoch_us, batch, heap_mb;
};

/* Only during boot. */
extern struct hypace_options hypace_options[HYPACE_CORES_MAX];
extern unsigned int hypace_options_count;
extern const char *hypace_options_error;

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
	struct core *core;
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

/* Each takes control_lock, and may return -ERESTART. */
int control_attach(struct domain *d, struct hypace_attach *attach);
int control_detach(struct domain *d);
/* `*submitted` carries over from one try to the next. */
int control_command(struct domain *d, struct pacer_command *command, bool *submitted);
int control_allow(struct domain *d, const struct hypace_domain *grant);
int control_revoke(struct domain *d);
int control_next_domain(struct hypace_domain *description);
int control_describe_core(struct hypace_core *description);

/* boot.c */

struct arrival {
	uint8_t *frame;
	size_t bytes;
	struct net_datagram datagram;
	struct tenant *tenant; /* NULL if the frame is for none. */
	unsigned int endpoint;
};

struct core {
	struct hypace_options options;
	struct tenant tenants[CONFIG_HYPACE_MAX_DOMAINS];

	/* All the rest is the reserved CPU's. Others may read single words of `status`. */
	struct hypace_host status;
	struct hp_driver driver;
	struct nic nic;
	struct net net;
	struct timer nap_timer;
	unsigned int next_request;

	/* The epoch at hand. Cells are sealed in `buffer`, so the NIC never sees one half made. */
	struct arrival arrivals[ARRIVALS_MAX];
	unsigned int arrived, send_room, queued;
	struct hp_packet packets[HYPACE_BATCH_MAX];
	uint8_t buffer[HYPACE_BATCH_MAX * NET_MAX_PAYLOAD];

	/* For the console. `reported` is the tasklet's. */
	struct tasklet report;
	s_time_t report_at;
	struct {
		uint64_t departures, hangs;
		bool link_up;
	} reported;
};

/* There are none unless HyPace has started. */
extern struct core *hypace_cores;
extern unsigned int hypace_core_count;

#define for_each_core(core) \
	for (core = hypace_cores; core != hypace_cores + hypace_core_count; core++)
#define for_each_tenant(core, tenant)                                                          \
	for (tenant = (core)->tenants; tenant < (core)->tenants + ARRAY_SIZE((core)->tenants); \
	     tenant++)

static inline struct core *core_of(struct hp_driver *driver)
{
	return container_of(driver, struct core, driver);
}

/* NULL unless the CPU runs one. */
struct core *core_on(unsigned int cpu);

/* engine.c: a reserved CPU's work for tenants. */

/* Gives an arrival to the tenant that has its port. Returns whether one does. */
bool engines_route(struct core *core, struct arrival *arrival);
/* These four are the driver's. */
uint64_t cf_check engine_arrival(struct hp_driver *driver, struct hp_tenant *driven);
bool cf_check engine_receive(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch,
			     uint64_t ns);
bool cf_check engine_prepare(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch);
void cf_check engine_finish(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch);
/* Serves one request, with tenants in turn. */
void engines_serve(struct core *core);

/* loop.c */

void loop_init(struct core *core);
/* Adds a datagram to the batch. Returns 0, or Linux's errno. */
int loop_send(struct core *core, const struct net_datagram *datagram);

#endif
