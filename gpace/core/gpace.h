/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * GPace's core: moves bytes between sockets and rings, takes indicators and reports events.
 *
 * It does no I/O of its own, takes no lock and allocates nothing, so the daemon, the kernel module
 * and the simulator all run it. Calls must not overlap, and callbacks must not call back in.
 */
#ifndef GPACE_H
#define GPACE_H

#include <pacer/blocks.h>
#include <pacer/events.h>

#define GP_SPANS_MAX 64

/* Results of read() and write(), besides a count. */
#define GP_AGAIN (-1)
#define GP_FAILED (-2)

/* For gp_ready(). */
#define GP_READABLE 1
#define GP_WRITABLE 2
#define GP_BROKEN 4 /* the socket was reset, or could not connect */

/* Laid out as struct iovec and struct kvec are. */
struct gp_span {
	void *data;
	size_t length;
};

struct gp_flow {
	void *socket; /* the host's, from gp_accept() or connect() until close() */
	uint32_t tunnel;
	uint32_t service;
	bool barred; /* connect() sets it if the flow has no backend */

	/* The rest is the core's. */
	struct pacer_ring *ring;
	struct gp_flow *next; /* among the free, or those that wait for a block */
	uint64_t number;
	uint64_t tx_head, tx_freed, tx_mapped, rx_head, rx_consumed, exchange_start;
	uint32_t generation, flags, exchange, indicated, ready;
	bool server, in_use, connected, shut, starved;
};

struct gp_ops {
	/* These never block. read() returns 0 at the stream's end. */
	long (*read)(void *host, struct gp_flow *flow, const struct gp_span *spans, int count);
	long (*write)(void *host, struct gp_flow *flow, const struct gp_span *spans, int count);
	/*
	 * Begins to connect to the flow's backend, and sets flow->socket. False refuses the flow.
	 * Nothing is read or written until gp_ready() says that it can be.
	 */
	bool (*connect)(void *host, struct gp_flow *flow);
	void (*shutdown)(void *host, struct gp_flow *flow);
	/* With `reset` the application must see RST; without, all that was written and then FIN. */
	void (*close)(void *host, struct gp_flow *flow, bool reset);
	/* May be NULL. The host fills in the time. */
	void (*log)(void *host, struct pacer_event *event);
};

struct gp_core {
	struct pacer_guest_counters counters; /* the host keeps events_dropped */
	struct pacer_pool tx;		      /* pacer_pool_free() shows the memory in use */
	uint32_t sockets;
	uint32_t failed_service; /* as in struct pacer_guest_status */

	/* The rest is the core's. */
	const struct gp_ops *ops;
	void *host;
	struct pacer_region *region;
	struct pacer_pool rx;
	struct pacer_kick_reader kicks;
	struct gp_flow *free, *starved, **starved_end;
	uint64_t flows_made;
	uint32_t rings;
	struct gp_span spans[GP_SPANS_MAX]; /* too large for a kernel stack */
	struct gp_flow flows[];
};

/* Bytes of private memory that the core needs. */
size_t gp_size(const struct pacer_limits *limits);

/* `memory` is gp_size() bytes of zeros. `region` is pacer_region_size() bytes of zeros. */
struct gp_core *gp_create(void *memory, void *region, const struct pacer_limits *limits,
			  const struct gp_ops *ops, void *host);

/* Resets every socket. Call it when the engine has gone, or before leaving it. */
void gp_destroy(struct gp_core *gp);

/*
 * Opens a flow for a local client's connection; follow with gp_ready(). NULL means that the limit
 * on flows is reached, and the host resets the connection.
 */
struct gp_flow *gp_accept(struct gp_core *gp, uint32_t tunnel, uint32_t service, void *socket);

/*
 * Reports a change on a flow's socket, as edge-triggered epoll does: the core reads and writes
 * until GP_AGAIN, or remembers that it can. It may close the flow.
 */
void gp_ready(struct gp_core *gp, struct gp_flow *flow, unsigned int events);

/* Call when the engine wakes the tenant. */
void gp_service(struct gp_core *gp);

enum gp_indication {
	GP_INDICATED,	 /* passed on; the engine counts it if it is late */
	GP_IGNORED,	 /* for an earlier exchange, or not the first; counted */
	GP_NO_EXCHANGES, /* a client's socket, or a flow under cover */
	GP_NAMED,	 /* passed on as the class of a visit */
};

/*
 * The log gets the class that was `asked` for, and the engine `class_id`. `unread` is how many of
 * the bytes that write() took the application has not yet read.
 */
enum gp_indication gp_indicate(struct gp_core *gp, struct gp_flow *flow, uint32_t asked,
			       uint32_t class_id, uint64_t unread);

#endif
