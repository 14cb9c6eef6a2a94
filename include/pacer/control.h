/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The control ABI: the limits that a tenant attaches with, and the commands that it sends to
 * HyPace. Fields are in host byte order, and structs have no hidden padding. All that a command
 * carries to the engine is public, keys aside, and so is the time at which it is sent.
 */
#ifndef PACER_CONTROL_H
#define PACER_CONTROL_H

#include <pacer/counters.h>
#include <pacer/types.h>

/* Covers this header, the counters and the rings. */
#define PACER_ABI_VERSION 1

#define PACER_KEY_BYTES 32
#define PACER_BLOCK 4096 /* the unit of the shared region */

/* A cell's size is that of its UDP payload, and a multiple of 4. */
#define PACER_CELL_MIN 256
#define PACER_CELL_STOCK 1440
#define PACER_CELL_MAX 8952
#define PACER_CELL_OVERHEAD 72 /* a full cell carries its size less this in stream bytes */
#define PACER_SHORT_CELL 128

#define PACER_PART_BYTES_MAX (48 << 20) /* cells times their size */
#define PACER_TUNNELS_MAX 16384
#define PACER_FLOWS_MAX 65536
#define PACER_CLASSES_MAX (1 << 20)
#define PACER_BLOCKS_MIN 64
#define PACER_BLOCKS_MAX (1 << 20)
#define PACER_IN_FLIGHT_MAX (1 << 20)
#define PACER_CELLS_PER_EPOCH_MAX 4096
#define PACER_LETTERS_MAX 1024
#define PACER_SHAPES_MAX 16
#define PACER_ENDPOINTS_MAX 16
#define PACER_SERVICES_MAX 256
#define PACER_TIME_US_MAX 60000000 /* of grid, decide, delay and burst */

/*
 * What a tenant reserves. A running part reserves its cells times their size, plus
 * PACER_PART_SLACK, and running parts may reserve half of either pool of blocks. So each pool
 * must be twice the largest part (max_part included) of its direction, and rx_blocks should give
 * each tunnel room for a few request parts. A quarter of tx_blocks should hold one request part
 * for each flow that may be writing at one time.
 */
#define PACER_PART_SLACK (4 * PACER_BLOCK)

struct pacer_limits {
	uint32_t version;	  /* PACER_ABI_VERSION */
	uint32_t cell;		  /* a server's cell size; the largest that a client accepts */
	uint32_t cells_per_epoch; /* of all sizes; at least 2 */
	uint32_t tunnels;
	uint32_t flows;	  /* as a client, and as many again as a server */
	uint32_t classes; /* of all shapes together; may be 0 */
	uint32_t tx_blocks;
	uint32_t rx_blocks;
	uint32_t in_flight; /* unacknowledged slots of all tunnels; at least 16 */
	union {
		uint32_t letters; /* in the mailbox: a power of two, or 0 for none */
		uint32_t reserved;
	};
};

struct pacer_address {
	uint8_t ip[16]; /* network order; IPv4 as ::ffff:a.b.c.d */
	uint32_t scope; /* interface of a link-local address, else 0 */
	uint16_t port;
	uint16_t reserved;
};

enum pacer_result {
	PACER_OK = 0,
	PACER_BAD_VERSION = 1,
	PACER_BAD_COMMAND = 2,	  /* unknown, or out of order */
	PACER_BAD_VALUE = 3,	  /* a field is out of range */
	PACER_TOO_MANY = 4,	  /* more shapes, classes or endpoints than the limits allow */
	PACER_TOO_LARGE = 5,	  /* a part does not fit the region */
	PACER_KEY_IN_USE = 6,	  /* another tunnel of this server has the key */
	PACER_OVERSUBSCRIBED = 7, /* the provider's reservation does not allow it */
	PACER_HOST_ERROR = 8,	  /* see host_errno */
};

enum pacer_op {
	/* Shapes are staged, in the order of their indices, and take effect together. */
	PACER_OP_BEGIN = 1,   /* empties the stage */
	PACER_OP_SHAPE = 2,   /* stages the next shape */
	PACER_OP_CLASSES = 3, /* adds to the last staged shape, in rising order of id */
	PACER_OP_COMMIT = 4,  /* tunnels keep their flows, unless their mode changes */
	PACER_OP_PEER = 5,    /* sets or removes a tunnel's peer; the same key keeps its flows */
	PACER_OP_STOP = 6,    /* removes every peer; the next batch tells them */
	PACER_OP_COUNTERS = 7,
	PACER_OP_TUNNEL = 8,
	PACER_OP_LOAD = 12, /* adds to the last staged shape, like the next */
	PACER_OP_ROUNDS = 13,
	/* For identities. Both need a mailbox. */
	PACER_OP_GATE = 16,
	PACER_OP_DIAL = 17, /* after GATE; as PEER, which also removes it */

	/* Answered by the engine's host. */
	PACER_OP_BIND = 64,
	PACER_OP_HOST = 65,

	/* From here up, answered by GPace. */
	PACER_OP_GUEST = 128,
};

enum pacer_mode {
	PACER_MODE_NONE = 0,
	PACER_MODE_EXCHANGES = 1,
	PACER_MODE_COVER = 2,
	PACER_MODE_VISITS = 3,
};

#define PACER_SHAPE_LEARN 1 /* count every exchange as a departure */
#define PACER_SHAPE_RESET 2 /* overflow resets the flow */

/* The shape of an exchange for which no indicator comes. */
struct pacer_timing {
	uint32_t request_cells;
	uint32_t decide_us;
	uint32_t delay_us; /* more than decide_us */
	uint32_t cells;
	uint32_t spacing_ns; /* of both parts */
};

/* Set on a server. Its clients are told what they need. */
struct pacer_shape {
	uint32_t mode;
	uint32_t flags;
	uint32_t grid_us; /* exchanges and bursts; an epoch is the least that takes effect */

	uint32_t max_part;	   /* exchanges: the most cells in a continuation */
	struct pacer_timing first; /* exchanges: a flow's first */
	struct pacer_timing usual; /* exchanges: the others */

	uint32_t down_ns;  /* cover: between the server's cells */
	uint32_t up_ns;	   /* cover: between the client's cells */
	uint32_t burst_us; /* cover: a step of a burst, or 0 for cover that never stops */
};

struct pacer_class {
	uint32_t id; /* 0 is the default class, and can't be set */
	uint32_t delay_us;
	uint32_t cells;
	uint32_t spacing_ns;
};

/*
 * Under visits, a class is a run of entries with one id, and class 0 must open each visit. The
 * entries are parts: the server's and the client's in turn, so that each pair is a round. A delay
 * counts from the arrival of the part before. The client's is whole milliseconds, and its spacing
 * is `usual`'s.
 *
 * Of the shape, `usual` gives `decide`, the request that begins a visit, and the least that a round
 * which is added to a class carries. In such a round max_part is the most, and the client waits for
 * burst_us. `first` is unused.
 */
#define PACER_VISIT_UP_MAX 65535 /* of max_part, and of the client's cells in a class */

#define PACER_CLASSES_PER_COMMAND 62

struct pacer_classes {
	uint32_t count;
	uint32_t reserved;
	struct pacer_class entries[PACER_CLASSES_PER_COMMAND];
};

/* The most that the tunnels of a shape may give their server. Other requests wait. */
struct pacer_load_limit {
	uint32_t running;     /* exchanges between their anchor and their delay; at least 1 */
	uint32_t interval_ns; /* from one anchor to the next, or 0 */
};

#define PACER_ROUNDS_MAX 1024
#define PACER_ROUNDS_BY_CLASS 1 /* count from `decide`, and add the class's cells to `cells` */

/*
 * For exchanges: what each anchor sets off on the tunnels to anchored backends. For constant
 * cover: only spacing_ns, which makes this server such a backend.
 */
struct pacer_rounds {
	uint32_t flags;
	uint32_t count;
	uint32_t after_us; /* from the anchor to the first */
	uint32_t every_us;
	uint32_t request_cells;
	uint32_t delay_us; /* from a request to the order for its reply */
	uint32_t cells;
	uint32_t spacing_ns;
};

enum pacer_role {
	PACER_ROLE_NONE = 0,
	PACER_ROLE_CLIENT = 1,
	PACER_ROLE_SERVER = 2,
};

/* A key has one tunnel at a time. Fields left 0 take the stock value, or set no cap. */
struct pacer_peer {
	uint32_t tunnel; /* below limits.tunnels */
	uint32_t role;	 /* ours */
	uint8_t key[PACER_KEY_BYTES];
	uint32_t timeout_ms; /* silence after which flows are reset; stock 30,000 */

	uint32_t shape; /* server: index of a committed shape */

	uint32_t endpoint;	     /* client: where to send from */
	struct pacer_address server; /* client */
	uint32_t keepalive_ms;	     /* client: silence after which a cell is sent; stock 3,000 */
	uint32_t rekey_log2;	     /* client: a key seals 2^n packets, 8 to 30; stock 24 */
	uint32_t max_part_cells;     /* client: refuse a server with larger parts */
	uint32_t min_spacing_ns;     /* client: refuse a server with closer cells */
};

#define PACER_GATE_OPEN 1    /* take hellos, as a server with an identity */
#define PACER_GATE_COOKIES 2 /* have every client prove its address, and not only in a flood */
#define PACER_DELAY_US_MAX 1000000 /* half of a client's longest wait for an answer */

struct pacer_gate {
	uint32_t flags;
	uint32_t delay_us;	      /* from each letter to the look for its reply */
	uint8_t key[PACER_KEY_BYTES]; /* of envelopes: a hash of our public key */
};

#define PACER_RENEW_MS_MAX 300000 /* a session ends at twice this age */

/* Makes a tunnel the client of a server with an identity. */
struct pacer_dial {
	struct pacer_peer peer; /* its key is the server's for envelopes */
	uint32_t renew_ms; /* the age, from 1, at which a session is replaced; or by rekey_log2 */
};

enum pacer_state {
	PACER_STATE_UNUSED = 0,
	PACER_STATE_DOWN = 1,	 /* a client sends hellos, a server waits for one */
	PACER_STATE_JOINING = 2, /* the client has keys, and waits for its shape */
	PACER_STATE_UP = 3,
	PACER_STATE_SILENT = 4, /* up, but full cells don't get through */
};

/* Why a client last turned its server down. */
enum pacer_refusal {
	PACER_REFUSAL_NONE = 0,
	PACER_REFUSAL_CELL = 1,	  /* larger than limits.cell */
	PACER_REFUSAL_PART = 2,	  /* more than max_part_cells */
	PACER_REFUSAL_RATE = 3,	  /* closer than min_spacing_ns */
	PACER_REFUSAL_MEMORY = 4, /* a part does not fit the region */
	PACER_REFUSAL_TERMS = 5,  /* a shape that this version can't run */
};

/* What is wrong with a tunnel's path, from us to the peer and back. */
#define PACER_TROUBLE_MTU_OUT 1 /* short cells pass, and full ones don't */
#define PACER_TROUBLE_MTU_IN 2
#define PACER_TROUBLE_SLOW_OUT 4 /* it can't carry the rate of cover */
#define PACER_TROUBLE_SLOW_IN 8

/* In: tunnel. After a refusal, the shape's fields describe what was refused. */
struct pacer_tunnel_status {
	uint32_t tunnel;
	uint32_t role;
	uint32_t state;
	uint32_t refusal;
	struct pacer_address peer;
	uint32_t unanswered_hellos;
	uint32_t cell;
	uint32_t mode;
	uint32_t flags;
	uint32_t grid_us;
	uint32_t request_cells; /* of the largest request part */
	uint32_t part_cells;	/* of the largest part, continuations included */
	uint32_t spacing_ns;	/* the closest that cells of one part or of cover come */
	uint32_t down_ns;
	uint32_t up_ns;
	uint32_t burst_us;
	uint32_t rtt_us;
	uint32_t window; /* congestion window, in cells */
	uint32_t flows;	 /* secret from here on, cell counts aside */
	uint64_t cells_sent;
	uint64_t cells_received;
	uint64_t bytes_sent;
	uint64_t bytes_received;
	uint64_t padding_sent;
	uint32_t trouble;   /* public: PACER_TROUBLE_* */
	uint32_t path_rate; /* public: the most cells a second that the path has lately carried */
};

/* Each list has room to grow; counters that this version lacks read as 0. */
struct pacer_counters {
	union {
		struct pacer_public_counters open;
		uint64_t open_room[64];
	};
	union {
		struct pacer_secret_counters secret;
		uint64_t secret_room[48];
	};
	uint64_t rx_blocks_used;
};

/* Opens a UDP port. Port 0 asks for any, and comes back as the one that was taken. */
struct pacer_bind {
	uint32_t endpoint; /* below PACER_ENDPOINTS_MAX */
	struct pacer_address address;
};

#define PACER_HOST_XEN 1
#define PACER_HOST_DEDICATED 2 /* nothing else runs on the engine's CPU, so masking holds */
#define PACER_HOST_REALTIME 4
#define PACER_HOST_PINNED 8
#define PACER_HOST_GSO 16
#define PACER_HOST_GRO 32
#define PACER_HOST_EXPORTS_KEYS 64

struct pacer_host_status {
	uint32_t flags;
	uint32_t cpu;
	uint64_t epoch_ns;
	uint64_t guard_ns; /* the paper's delta-xmit, as it stands now */
	uint64_t guard_cap_ns;
	uint64_t send_errors;
	uint64_t last_send_errno;
	uint64_t late_turns; /* times that a tenant's work on this CPU ran into what came next */
};

#define PACER_COMMAND_BYTES 1024

/* Sent whole, and returned whole with result and any answer filled in, and any key erased. */
struct pacer_command {
	uint32_t version;
	uint32_t op;
	uint32_t result;
	uint32_t host_errno;
	union {
		struct pacer_shape shape;
		struct pacer_classes classes;
		struct pacer_load_limit load;
		struct pacer_rounds rounds;
		struct pacer_peer peer;
		struct pacer_gate gate;
		struct pacer_dial dial;
		struct pacer_counters counters;
		struct pacer_tunnel_status tunnel;
		struct pacer_bind bind;
		struct pacer_host_status host;
		uint8_t body[PACER_COMMAND_BYTES - 16];
	};
};

_Static_assert(sizeof(struct pacer_command) == PACER_COMMAND_BYTES, "a command has a fixed size");

#endif
