/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What gpaced and gpace.ko both know of a tenant besides its rings: its classes, its backends, and
 * which connection belongs to which flow. The rules of gpace.h hold here too.
 */
#ifndef GPACE_TENANT_H
#define GPACE_TENANT_H

#include <pacer/guest.h>

#include "address.h"
#include "gpace.h"

#define GP_BUCKETS 4096
/* The fixed part, two IPv6 addresses with their ports, and one TLV. */
#define GP_PROXY_BYTES (16 + 36 + 3 + PACER_NAME_BYTES)

/* Allocated by the host. */
struct gp_backend {
	struct gp_backend *next;
	struct pacer_backend settings;
};

/* GPace's end of a connection to a backend. Part of the host's socket. */
struct gp_connection {
	struct gp_connection *next;
	struct gp_flow *flow; /* NULL unless it is among the tenant's */
	struct pacer_address ours, theirs;
	uint32_t header_length; /* of what the host must send once it has connected */
	uint8_t header[GP_PROXY_BYTES];
};

struct gp_shapes {
	uint32_t count;
	uint32_t flags[PACER_SHAPES_MAX];
	uint32_t ends[PACER_SHAPES_MAX + 1]; /* shape n has ids[ends[n]] up to ids[ends[n + 1]] */
	uint32_t *ids;
};

struct gp_tunnel {
	struct gp_backend *backends;
	uint32_t shape;
};

struct gp_tenant {
	struct pacer_limits limits;
	struct gp_core *core;
	uint64_t letters_seen;
	struct gp_shapes staged, committed;
	struct gp_connection *buckets[GP_BUCKETS];
	struct gp_tunnel tunnels[];
};

/*
 * Whether a command may run: its version, its order and the range of what GPace reads from it.
 * `tenant` is NULL until one is attached.
 */
enum pacer_result gp_check_command(const struct gp_tenant *tenant,
				   const struct pacer_command *command);

bool gp_limits_in_range(const struct pacer_limits *limits);

/* As gp_size() and gp_create(), with the core inside. */
size_t gp_tenant_size(const struct pacer_limits *limits);
struct gp_tenant *gp_tenant_create(void *memory, void *region, const struct pacer_limits *limits,
				   const struct gp_ops *ops, void *host);

/* Fills in all but the flags, the link and the log's error. */
void gp_tenant_status(const struct gp_tenant *tenant, struct pacer_guest_status *status);

/* Call with each of HyPace's answers. */
void gp_note_answer(struct gp_tenant *tenant, const struct pacer_command *answer);

void gp_tenant_assign(struct gp_tenant *tenant, const struct pacer_assign *assign);

/* These two need a mailbox. The second says whether letters have come since it was last asked. */
void gp_tenant_find_mailbox(const struct gp_tenant *tenant, struct pacer_guest_mailbox *place);
bool gp_tenant_has_mail(struct gp_tenant *tenant);

/* As gp_indicate(). Returns what GPACE_IOC_INDICATE does, or minus its errno. */
int gp_tenant_indicate(struct gp_tenant *tenant, struct gp_flow *flow, uint32_t asked,
		       uint64_t unread);

const struct pacer_backend *gp_backend_of(struct gp_tenant *tenant, const struct gp_flow *flow);

/* Puts `backend`, which may be NULL, in the place that `key` names, and returns what was there. */
struct gp_backend *gp_backend_swap(struct gp_tenant *tenant, const struct pacer_backend *key,
				   struct gp_backend *backend);

/* Call as soon as connect() has chosen `ours`, the socket's own address. */
void gp_connection_add(struct gp_tenant *tenant, struct gp_connection *connection,
		       struct gp_flow *flow, const struct pacer_address *ours,
		       const struct pacer_address *theirs);
void gp_connection_remove(struct gp_tenant *tenant, struct gp_connection *connection);

/* The flow whose socket has these addresses, or NULL. */
struct gp_flow *gp_connection_find(struct gp_tenant *tenant, const struct pacer_address *ours,
				   const struct pacer_address *theirs);

static inline bool gp_is_set(const struct pacer_address *address)
{
	return __builtin_memcmp(address->ip, (uint8_t[16]){ 0 }, 16) != 0;
}

static inline bool gp_same_address(const struct pacer_address *a, const struct pacer_address *b)
{
	return a->port == b->port && a->scope == b->scope && !__builtin_memcmp(a->ip, b->ip, 16);
}

#endif
