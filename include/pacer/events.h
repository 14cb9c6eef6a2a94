/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The event log: a header, then fixed records in the order of their times, all little-endian.
 * It holds true sizes and delays, so it is secret. A log that is appended to has a START record
 * where each run begins.
 */
#ifndef PACER_EVENTS_H
#define PACER_EVENTS_H

#include <pacer/types.h>

#define PACER_EVENTS_MAGIC "PACERLOG"
#define PACER_EVENTS_VERSION 1

struct pacer_events_header {
	char magic[8];
	uint32_t version;
	uint32_t record_size;
	uint64_t reserved[2];
};

enum pacer_event_kind {
	PACER_EVENT_START = 1, /* value: the cell size. Times and flow numbers begin anew. */
	PACER_EVENT_OPEN = 2,  /* value: the service */
	/*
	 * Bytes came from the tunnel, or an exchange began; value: how many, perhaps 0. On a
	 * server, an exchange's last RELEASE is its anchor.
	 */
	PACER_EVENT_RELEASE = 3,
	PACER_EVENT_INDICATE = 4, /* value: the class, unrounded. Only an exchange's first. */
	PACER_EVENT_WRITE = 5,	  /* the application wrote; value: how many bytes */
	PACER_EVENT_FIN = 6,	  /* the application ended its stream */
	PACER_EVENT_RESET = 7,	  /* the application reset the flow, or refused it */
	PACER_EVENT_CLOSE = 8,	  /* the flow's last record */
	PACER_EVENT_DROPPED = 9,  /* value: how many records are missing here */
};

#define PACER_EVENT_SERVER 1 /* the local application is the flow's server */

struct pacer_event {
	uint64_t time_ns; /* monotonic */
	uint64_t flow;	  /* counts from 1 */
	/* Requests, or on a client replies, released so far. Always 0 under cover. */
	uint32_t exchange;
	uint32_t value;
	uint16_t tunnel;
	uint8_t kind;
	uint8_t flags;
	uint32_t reserved;
};

#endif
