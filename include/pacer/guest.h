/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * GPace's own commands, the same for gpaced and gpace.ko.
 *
 * A controller sends a whole struct pacer_command, and gets it back with its answer: as one message
 * each way on gpaced's SOCK_SEQPACKET control socket, or with GPACE_IOC_COMMAND on the module's
 * control node. GPace answers the ops below, whose bodies lie in pacer_command.body, and passes the
 * others on to HyPace. A failure of GPace's own is PACER_HOST_ERROR, with host_errno; once HyPace
 * has gone, that is EPIPE. Up to 32 commands may be sent ahead to gpaced, which answers in order.
 */
#ifndef PACER_GUEST_H
#define PACER_GUEST_H

#include <pacer/control.h>

enum pacer_guest_op {
	PACER_OP_ATTACH = PACER_OP_GUEST, /* once, and before all ops but STATUS */
	PACER_OP_LISTEN = 129,
	PACER_OP_UNLISTEN = 130, /* flows that are open go on */
	PACER_OP_BACKEND = 131,
	PACER_OP_UNBACKEND = 132, /* reads only tunnel and service; flows that are open go on */
	PACER_OP_LOG = 133,
	PACER_OP_STATUS = 134,
	PACER_OP_MAILBOX = 135,
	PACER_OP_ASSIGN = 136,
};

enum pacer_link_kind {
	PACER_LINK_NONE = 0,
	PACER_LINK_HYPACED = 1,
	PACER_LINK_XEN = 2, /* gpace.ko only */
};

#define PACER_PATH_BYTES 108

/*
 * A descriptor in a command is the caller's own for gpace.ko. gpaced takes the one that is sent
 * with the command as SCM_RIGHTS. Either way, the caller may close it afterwards.
 */
struct pacer_guest_attach {
	struct pacer_limits limits;
	uint32_t link;
	char path[PACER_PATH_BYTES]; /* hypaced: its socket, ending in NUL */
	int32_t fd;    /* hypaced: if path is empty, a socket that is connected to it */
	uint32_t core; /* hypaced: as in link.h */
	/* Back, where HyPace says: the most that this tenant could have had. */
	uint64_t memory_left;
	uint64_t flows_left;
	uint64_t cells_per_epoch_left;
	uint64_t memory; /* back: what the limits cost */
	/* gpace.ko with hypaced: see GPACE_IOC_REGION. */
	int32_t region_fd;
	int32_t bell_fd;
};

/*
 * Connections to a TCP address become flows. Port 0 asks for any, and comes back as the one that
 * was taken. If GPace listens at the address already, only its tunnel and service change.
 * UNLISTEN reads only the address.
 */
struct pacer_listen {
	uint32_t tunnel;
	uint32_t service; /* below PACER_SERVICES_MAX */
	struct pacer_address address;
};

#define PACER_BACKEND_PROXY 1 /* begin each connection with a PROXY protocol v2 header */

#define PACER_NAME_BYTES 64
#define PACER_PROXY_TLV_NAME 0xe0

/* Where a tunnel's flows for one service go. It replaces any earlier one. Others are refused. */
struct pacer_backend {
	uint32_t tunnel;
	uint32_t service;
	struct pacer_address address;
	/* Connect from here, such as the peer's own address in 127.0.0.0/8. Zeros mean any. */
	struct pacer_address source;
	/* PROXY: the client's address. Zeros mean the connection's own source. */
	struct pacer_address client;
	uint32_t flags;
	char name[PACER_NAME_BYTES]; /* PROXY: the peer's, ending in NUL; sent unless it is empty */
};

/*
 * Ends any log, writing all of it out, and unless fd is -1 begins one with a START record. The
 * file is a regular one, open for appending, and ends with a header or a whole record.
 */
struct pacer_log {
	int32_t fd;
};

/*
 * Lets the controller serve the mailbox of mailbox.h. GPace keeps `fd`, an AF_UNIX stream socket,
 * and sends a byte on it when letters have come. gpaced first sends one with the region's
 * descriptor. With gpace.ko, the control node can be mapped from now on.
 */
struct pacer_guest_mailbox {
	int32_t fd;
	uint32_t reserved;
	uint64_t offset, size; /* back: the part of the region to map */
};

/* Says which shape's classes a tunnel has, if it came through the mailbox and not by PEER. */
struct pacer_assign {
	uint32_t tunnel;
	uint32_t shape;
};

#define PACER_GUEST_KERNEL 1   /* gpace.ko, not gpaced */
#define PACER_GUEST_LINKED 2   /* attached, and HyPace has not gone */
#define PACER_GUEST_PRIORITY 4 /* runs ahead of ordinary processes */
#define PACER_GUEST_LOGGING 8

struct pacer_guest_status {
	uint32_t flags;
	uint32_t link;
	uint32_t sockets; /* of open flows */
	uint32_t tx_blocks_used;
	uint32_t log_errno;	 /* why records could not be written, or 0 */
	uint32_t failed_service; /* of the flow that backend_failures counted last */
	uint32_t reserved[2];
	union {
		struct pacer_guest_counters counters;
		uint64_t counters_room[32];
	};
};

#endif
