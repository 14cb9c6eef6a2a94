// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Grants, and the life of a tenant. Nothing here waits with the lock held: a step that needs the
 * reserved CPU, or more time, returns -ERESTART, and the tenant's state says where to go on.
 */
#include <xen/event.h>
#include <xen/hypace.h>
#include <xen/softirq.h>
#include <xen/xmalloc.h>
#include <asm/paging.h>

#include <pacer/ring.h>

#include "host.h"

static DEFINE_SPINLOCK(control_lock);

#define locked(call)                        \
	({                                  \
		int result_;                \
		spin_lock(&control_lock);   \
		result_ = (call);           \
		spin_unlock(&control_lock); \
		result_;                    \
	})

/* With NULL, finds a free slot. */
static struct tenant *find_on(struct core *core, const struct domain *d)
{
	struct tenant *tenant;

	for_each_tenant(core, tenant)
		if (tenant->domain == d)
			return tenant;
	return NULL;
}

static struct tenant *find(const struct domain *d)
{
	struct tenant *tenant = NULL;
	struct core *core;

	for_each_core(core)
		tenant = tenant ?: find_on(core, d);
	return tenant;
}

static bool busy(const struct tenant *tenant)
{
	return pacer_load(tenant->request) != REQUEST_NONE;
}

static int submit(struct tenant *tenant, enum tenant_request request)
{
	pacer_store(tenant->request, request);
	return -ERESTART;
}

static bool fits(const struct hypace_resources *used, const struct hypace_resources *granted)
{
	return used->memory <= granted->memory && used->heap <= granted->heap &&
	       used->flows <= granted->flows && used->cells_per_epoch <= granted->cells_per_epoch;
}

static int detach(struct tenant *tenant)
{
	if (tenant->state == TENANT_DETACHED)
		return 0;
	tenant->state = TENANT_DETACHING;
	if (busy(tenant))
		return -ERESTART;
	if (tenant->engine)
		return submit(tenant, REQUEST_STOP);
	if (region_release(&tenant->region))
		return -ERESTART;

	/* Xen does not scrub what it frees itself, and the engine held the tenant's secrets. */
	if (tenant->memory)
		memset(tenant->memory, 0, tenant->used.heap);
	xfree(tenant->memory);
	tenant->memory = NULL;
	tenant->used = (struct hypace_resources){};
	tenant->state = TENANT_DETACHED;
	return 0;
}

static int remove(struct tenant *tenant)
{
	bool was_attached = tenant->state != TENANT_DETACHED;

	tenant->revoked = true;
	if (detach(tenant))
		return -ERESTART;
	if (was_attached && !tenant->domain->is_dying)
		send_guest_global_virq(tenant->domain, HYPACE_VIRQ_DETACHED);
	memset(tenant, 0, sizeof(*tenant));
	return 0;
}

/* Fills in the answer, and what the limits cost. */
static enum pacer_result judge(const struct tenant *tenant, struct pacer_attach *link,
			       struct hypace_resources *cost)
{
	const struct pacer_limits *limits = &link->limits;
	bool known = link->version == PACER_LINK_VERSION && limits->version == PACER_ABI_VERSION;
	size_t heap = hp_size(limits, &hypace_cipher);
	struct hp_budget budget;

	link->version = PACER_LINK_VERSION;
	link->epoch_ns = tenant->core->status.epoch_ns;
	link->memory_left = tenant->granted.memory;
	link->flows_left = tenant->granted.flows;
	link->cells_per_epoch_left = tenant->granted.cells_per_epoch;
	if (!known)
		return PACER_BAD_VERSION;
	if (!heap || limits->cell > NET_MAX_PAYLOAD || link->core)
		return PACER_BAD_VALUE;

	budget = hp_budget_of(limits, &hypace_cipher);
	*cost = (struct hypace_resources){
		.memory = budget.memory,
		.heap = heap,
		.flows = budget.flows,
		.cells_per_epoch = budget.cells_per_epoch,
	};
	link->memory = budget.memory;
	link->memory_left = min(link->memory_left, budget.memory - heap + tenant->granted.heap);
	return fits(cost, &tenant->granted) ? PACER_OK : PACER_OVERSUBSCRIBED;
}

static int start_engine(struct tenant *tenant, const struct hypace_attach *attach)
{
	int error =
		region_hold(&tenant->region, tenant->domain, attach->frames, attach->frame_count);

	if (error)
		return error;
	tenant->memory = _xzalloc(tenant->used.heap, SMP_CACHE_BYTES);
	if (!tenant->memory)
		return -ENOMEM;
	tenant->host = (struct hp_host){
		.cipher = &hypace_cipher,
		.epoch_ns = tenant->core->status.epoch_ns,
		.origin_ns = MICROSECS(get_localtime_us(dom_xen)) - NOW(),
	};
	if (!hypace_random(tenant->host.seed, sizeof(tenant->host.seed)))
		return -EIO;
	submit(tenant, REQUEST_START);
	return 0;
}

static int attach(struct tenant *tenant, struct hypace_attach *request)
{
	struct hypace_resources cost;
	int error;

	if (!tenant || tenant->revoked)
		return -EPERM;
	if (tenant->state == TENANT_ATTACHED)
		return -EISCONN;
	/* The guest can change its request between two tries. Then the last one starts afresh. */
	if (tenant->state == TENANT_DETACHING ||
	    memcmp(&tenant->limits, &request->link.limits, sizeof(tenant->limits)))
		if (detach(tenant))
			return -ERESTART;

	request->link.result = judge(tenant, &request->link, &cost);
	if (request->link.result != PACER_OK)
		return 0;
	if (request->frame_count != pacer_region_size(&request->link.limits) / PAGE_SIZE)
		return -EINVAL;
	if (paging_mode_log_dirty(tenant->domain))
		return -EBUSY;

	tenant->state = TENANT_ATTACHING;
	tenant->limits = request->link.limits;
	tenant->used = cost;
	error = start_engine(tenant, request);
	if (!error)
		tenant->state = TENANT_ATTACHED;
	else if (error != -ERESTART)
		/* The error must come with all frames let go, so this is not preempted. */
		while (detach(tenant))
			continue;
	return error;
}

int control_attach(struct domain *d, struct hypace_attach *request)
{
	return locked(attach(find(d), request));
}

static int detach_domain(struct tenant *tenant, int if_not_allowed)
{
	return tenant ? detach(tenant) : if_not_allowed;
}

int control_detach(struct domain *d)
{
	return locked(detach_domain(find(d), -EPERM));
}

static int run_command(struct tenant *tenant, struct pacer_command *command, bool *submitted)
{
	if (!tenant || tenant->revoked)
		return -EPERM;
	if (tenant->state != TENANT_ATTACHED)
		return -ENOTCONN;
	if (busy(tenant))
		return -ERESTART;
	if (*submitted) {
		*command = tenant->command;
		return 0;
	}
	tenant->command = *command;
	*submitted = true;
	return submit(tenant, REQUEST_COMMAND);
}

int control_command(struct domain *d, struct pacer_command *command, bool *submitted)
{
	return locked(run_command(find(d), command, submitted));
}

static int describe_core(struct hypace_core *description)
{
	struct hypace_host *host = &description->host;
	const struct tenant *tenant;
	const struct core *core;

	if (description->index >= hypace_core_count)
		return -ESRCH;
	core = &hypace_cores[description->index];
	description->vlan = core->options.net.vlan;
	memcpy(description->address6, &core->options.net.subnets[NET_IPV6].address,
	       sizeof(description->address6));
	safe_strcpy(description->driver, core->nic.driver->name);
	*host = core->status;
	for_each_tenant(core, tenant) {
		host->heap_granted += tenant->granted.heap;
		host->cells_per_epoch_granted += tenant->granted.cells_per_epoch;
	}
	return 0;
}

int control_describe_core(struct hypace_core *description)
{
	return locked(describe_core(description));
}

static int check_grant(const struct core *core, const struct tenant *tenant,
		       const struct hypace_domain *grant)
{
	uint64_t heap = core->status.heap, cells = core->status.cells_per_epoch;
	const struct hypace_resources *asked = &grant->granted;
	const struct tenant *other;

	if (!grant->first_port || grant->first_port > grant->last_port || !asked->memory ||
	    !asked->heap || !asked->flows || asked->cells_per_epoch < 2)
		return -EINVAL;
	for_each_tenant(core, other) {
		if (!other->domain || other == tenant)
			continue;
		if (grant->first_port <= other->last_port && other->first_port <= grant->last_port)
			return -EADDRINUSE;
		heap -= other->granted.heap;
		cells -= other->granted.cells_per_epoch;
	}
	if (asked->heap > heap || asked->cells_per_epoch > cells)
		return -ENOSPC;
	if (tenant->state != TENANT_DETACHED &&
	    (!fits(&tenant->used, asked) || grant->first_port > tenant->first_port ||
	     grant->last_port < tenant->last_port))
		return -EBUSY;
	return 0;
}

static int allow(struct domain *d, const struct hypace_domain *grant)
{
	struct tenant *tenant;
	struct core *core;
	int error;

	/* is_dying is set before hypace_domain_teardown() takes the lock. */
	if (d->is_dying)
		return -ESRCH;
	if (grant->core >= hypace_core_count)
		return -EINVAL;
	core = &hypace_cores[grant->core];
	tenant = find(d) ?: find_on(core, NULL);
	if (!tenant)
		return -EMFILE;
	if (tenant->revoked)
		return remove(tenant) ?: -ERESTART;
	if (tenant->domain && tenant->core != core)
		return -EXDEV;
	error = check_grant(core, tenant, grant);
	if (error)
		return error;

	tenant->domain = d;
	tenant->core = core;
	write_atomic(&tenant->first_port, grant->first_port);
	write_atomic(&tenant->last_port, grant->last_port);
	tenant->granted = grant->granted;
	return 0;
}

int control_allow(struct domain *d, const struct hypace_domain *grant)
{
	return locked(allow(d, grant));
}

static int remove_domain(struct tenant *tenant, int if_not_allowed)
{
	return tenant ? remove(tenant) : if_not_allowed;
}

int control_revoke(struct domain *d)
{
	return locked(remove_domain(find(d), -ESRCH));
}

static int describe_next(struct hypace_domain *description)
{
	const struct tenant *tenant, *next = NULL;
	const struct hp_engine *engine;
	const struct core *core;

	for_each_core(core)
		for_each_tenant(core, tenant)
			if (tenant->domain && tenant->domain->domain_id >= description->domain &&
			    (!next || tenant->domain->domain_id < next->domain->domain_id))
				next = tenant;
	if (!next)
		return -ESRCH;

	memset(description, 0, sizeof(*description));
	description->domain = next->domain->domain_id;
	description->core = next->core - hypace_cores;
	description->attached = next->state == TENANT_ATTACHED;
	description->first_port = next->first_port;
	description->last_port = next->last_port;
	description->granted = next->granted;
	description->used = next->used;
	/* The lock keeps the engine's memory, and each counter is one word. */
	engine = pacer_load(next->engine);
	if (engine)
		description->counters = *hp_counters(engine);
	return 0;
}

int control_next_domain(struct hypace_domain *description)
{
	return locked(describe_next(description));
}

int hypace_domain_teardown(struct domain *d)
{
	return hypace_core_count ? locked(remove_domain(find(d), 0)) : 0;
}

/* A soft reset can be continued only from evtchn_reset(), so this waits its two epochs here. */
void hypace_soft_reset(struct domain *d)
{
	while (hypace_core_count && locked(detach_domain(find(d), 0)))
		process_pending_softirqs();
}

static int is_attached(const struct tenant *tenant)
{
	return tenant && tenant->state != TENANT_DETACHED;
}

int hypace_check_migration(const struct domain *d)
{
	if (!hypace_core_count || !locked(is_attached(find(d))))
		return 0;
	hypace_log(XENLOG_WARNING,
		   "%pd cannot migrate: its tunnels end on this host. Stop pacer in it first.", d);
	return -EBUSY;
}
