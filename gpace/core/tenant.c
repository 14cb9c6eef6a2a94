/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A tenant's memory, the checks on its commands, and the classes that it has given to HyPace. */
#include "tenant.h"

#include <linux/errno.h>
#include <pacer/ioctl.h>

static bool within(uint32_t value, uint32_t least, uint32_t most)
{
	return value >= least && value <= most;
}

/* Only what sizes GPace's own memory. HyPace checks the rest. */
bool gp_limits_in_range(const struct pacer_limits *limits)
{
	return within(limits->tunnels, 1, PACER_TUNNELS_MAX) &&
	       limits->letters <= PACER_LETTERS_MAX && within(limits->flows, 1, PACER_FLOWS_MAX) &&
	       limits->classes <= PACER_CLASSES_MAX &&
	       within(limits->tx_blocks, PACER_BLOCKS_MIN, PACER_BLOCKS_MAX) &&
	       within(limits->rx_blocks, PACER_BLOCKS_MIN, PACER_BLOCKS_MAX);
}

static enum pacer_result check_attach(const struct pacer_guest_attach *attach)
{
	if (attach->limits.version != PACER_ABI_VERSION)
		return PACER_BAD_VERSION;
	if (!gp_limits_in_range(&attach->limits) || attach->path[PACER_PATH_BYTES - 1])
		return PACER_BAD_VALUE;
	return PACER_OK;
}

static bool has_route(const struct gp_tenant *tenant, uint32_t tunnel, uint32_t service)
{
	return tunnel < tenant->limits.tunnels && service < PACER_SERVICES_MAX;
}

static bool backend_in_range(const struct pacer_backend *backend)
{
	if (gp_is_set(&backend->source) &&
	    (backend->source.port || gp_is_ipv4(&backend->source) != gp_is_ipv4(&backend->address)))
		return false;
	return backend->address.port && !(backend->flags & ~PACER_BACKEND_PROXY) &&
	       !backend->name[PACER_NAME_BYTES - 1];
}

enum pacer_result gp_check_command(const struct gp_tenant *tenant,
				   const struct pacer_command *command)
{
	const struct pacer_backend *backend = (const void *)command->body;
	const struct pacer_listen *listen = (const void *)command->body;
	bool good = true;

	if (command->version != PACER_ABI_VERSION)
		return PACER_BAD_VERSION;
	if (command->op == PACER_OP_STATUS)
		return PACER_OK;
	if (command->op == PACER_OP_ATTACH)
		return tenant ? PACER_BAD_COMMAND : check_attach((const void *)command->body);
	if (!tenant || command->op > PACER_OP_ASSIGN ||
	    (command->op == PACER_OP_MAILBOX && !tenant->limits.letters))
		return PACER_BAD_COMMAND;
	if (command->op == PACER_OP_ASSIGN)
		good = has_route(tenant, ((const struct pacer_assign *)command->body)->tunnel, 0);
	if (command->op == PACER_OP_LISTEN)
		good = has_route(tenant, listen->tunnel, listen->service);
	if (command->op == PACER_OP_BACKEND || command->op == PACER_OP_UNBACKEND)
		good = has_route(tenant, backend->tunnel, backend->service) &&
		       (command->op == PACER_OP_UNBACKEND || backend_in_range(backend));
	return good ? PACER_OK : PACER_BAD_VALUE;
}

/* The tenant, its tunnels, both lists of classes, then the core. Each leaves the next aligned. */
static size_t core_offset(const struct pacer_limits *limits)
{
	return sizeof(struct gp_tenant) + sizeof(struct gp_tunnel) * limits->tunnels +
	       2 * sizeof(uint32_t) * limits->classes;
}

size_t gp_tenant_size(const struct pacer_limits *limits)
{
	return core_offset(limits) + gp_size(limits);
}

struct gp_tenant *gp_tenant_create(void *memory, void *region, const struct pacer_limits *limits,
				   const struct gp_ops *ops, void *host)
{
	struct gp_tenant *tenant = memory;

	tenant->limits = *limits;
	tenant->staged.ids = (uint32_t *)&tenant->tunnels[limits->tunnels];
	tenant->committed.ids = tenant->staged.ids + limits->classes;
	tenant->core =
		gp_create((uint8_t *)memory + core_offset(limits), region, limits, ops, host);
	return tenant;
}

void gp_tenant_status(const struct gp_tenant *tenant, struct pacer_guest_status *status)
{
	const struct gp_core *gp = tenant->core;

	status->sockets = gp->sockets;
	status->tx_blocks_used = gp->tx.count - pacer_pool_free(&gp->tx);
	status->failed_service = gp->failed_service;
	status->counters = gp->counters;
}

static void stage_classes(struct gp_tenant *tenant, const struct pacer_classes *classes)
{
	struct gp_shapes *staged = &tenant->staged;
	uint32_t *end = &staged->ends[staged->count];
	uint32_t i;

	for (i = 0; i < classes->count && i < PACER_CLASSES_PER_COMMAND; i++) {
		if (*end < tenant->limits.classes)
			staged->ids[(*end)++] = classes->entries[i].id;
	}
}

void gp_note_answer(struct gp_tenant *tenant, const struct pacer_command *answer)
{
	struct gp_shapes *staged = &tenant->staged;
	uint32_t *spare = tenant->committed.ids;

	if (answer->result != PACER_OK)
		return;
	if (answer->op == PACER_OP_BEGIN) {
		staged->count = 0;
	} else if (answer->op == PACER_OP_SHAPE && staged->count < PACER_SHAPES_MAX) {
		staged->flags[staged->count] = answer->shape.flags;
		staged->ends[staged->count + 1] = staged->ends[staged->count];
		staged->count++;
	} else if (answer->op == PACER_OP_CLASSES && staged->count) {
		stage_classes(tenant, &answer->classes);
	} else if (answer->op == PACER_OP_COMMIT) {
		tenant->committed = *staged;
		*staged = (struct gp_shapes){ .ids = spare };
	} else if (answer->op == PACER_OP_PEER && answer->peer.tunnel < tenant->limits.tunnels) {
		tenant->tunnels[answer->peer.tunnel].shape = answer->peer.shape;
	}
}

void gp_tenant_assign(struct gp_tenant *tenant, const struct pacer_assign *assign)
{
	tenant->tunnels[assign->tunnel].shape = assign->shape;
}

void gp_tenant_find_mailbox(const struct gp_tenant *tenant, struct pacer_guest_mailbox *place)
{
	place->offset = pacer_mailbox_offset(&tenant->limits);
	place->size = pacer_mailbox_size(&tenant->limits);
}

bool gp_tenant_has_mail(struct gp_tenant *tenant)
{
	struct pacer_mailbox *mailbox =
		(void *)((uint8_t *)tenant->core->region + pacer_mailbox_offset(&tenant->limits));
	uint64_t before = tenant->letters_seen;

	tenant->letters_seen = pacer_load(mailbox->posted);
	return tenant->letters_seen != before;
}

static bool is_size(uint32_t class_id)
{
	return class_id - PACER_SIZE_CLASS <= PACER_SIZE_MAX;
}

/* Returns whether the tunnel's schedule has the class, once a size has been rounded to one. */
static bool find_class(const struct gp_tenant *tenant, uint32_t tunnel, uint32_t *class_id)
{
	const struct gp_shapes *shapes = &tenant->committed;
	uint32_t shape = tenant->tunnels[tunnel].shape, asked = *class_id, first, end, low, high;

	/* A size is secret, so it never reaches the engine as it is. */
	if (is_size(asked))
		*class_id = PACER_SIZE_CLASS;
	if (shape >= shapes->count)
		return false;
	/* Learn mode is how classes come to have a schedule. */
	if (!asked || shapes->flags[shape] & PACER_SHAPE_LEARN)
		return true;
	first = shapes->ends[shape];
	end = shapes->ends[shape + 1];
	for (low = first, high = end; low < high;) {
		uint32_t middle = low + (high - low) / 2;

		if (shapes->ids[middle] < asked)
			low = middle + 1;
		else
			high = middle;
	}
	if (is_size(asked) && low < end && is_size(shapes->ids[low]))
		*class_id = shapes->ids[low];
	else if (is_size(asked) && low > first && is_size(shapes->ids[low - 1]))
		*class_id = shapes->ids[low - 1];
	else
		return low < end && shapes->ids[low] == asked;
	return true;
}

/* An unknown class goes on to HyPace all the same, which counts it. */
int gp_tenant_indicate(struct gp_tenant *tenant, struct gp_flow *flow, uint32_t asked,
		       uint64_t unread)
{
	uint32_t class_id = asked;
	bool known = flow->tunnel < tenant->limits.tunnels &&
		     find_class(tenant, flow->tunnel, &class_id);
	enum gp_indication indication = gp_indicate(tenant->core, flow, asked, class_id, unread);

	if (indication == GP_NO_EXCHANGES)
		return GPACE_UNDER_COVER;
	if (!known)
		return -ENOENT;
	if (indication == GP_NAMED)
		return GPACE_UNDER_COVER;
	return indication == GP_IGNORED ? -EALREADY : 0;
}
