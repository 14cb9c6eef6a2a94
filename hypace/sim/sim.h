/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The simulator: a client and a server, each the real engine under the real epoch driver and
 * GPace core, with virtual time, a scripted network and scripted applications. A run depends only
 * on its inputs.
 *
 * Nothing takes time here, so the simulator shows shapes exactly, and says nothing about masking.
 * At one instant applications act first, then the client's engine, then the server's.
 */
#ifndef SIM_H
#define SIM_H

#include "../host/driver.h"
#include "gpace.h"
#include "hypace.h"

#define SIM_US 1000ull
#define SIM_MS 1000000ull
#define SIM_SECOND 1000000000ull

enum sim_side {
	SIM_CLIENT,
	SIM_SERVER
};

/* A packet as an observer sees it. */
struct sim_packet {
	uint64_t time;	 /* the boundary at which it left */
	uint64_t number; /* the IV, or with identities how far it has risen; 0 for a greeting */
	uint32_t length;
	uint16_t port; /* of the destination */
	uint8_t from;
	uint8_t tunnel; /* the low bits of its index, which identities hide */
};

/* What the network does with a packet. */
struct sim_fate {
	unsigned int copies; /* 0 to 2 */
	uint64_t delay[2];
};

struct sim;

/* Chances are per million. A packet's fate depends only on the seed, its direction and its index.
 */
struct sim_network {
	uint64_t seed;
	uint64_t latency, jitter;
	uint32_t loss, duplication;
	/* May be NULL. Sees the bytes, and may change the fate. `index` counts per direction, from
	 * 0. */
	void (*meddle)(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		       uint64_t index, struct sim_fate *fate);
};

struct sim_node;

/* greeter.c's. Only a program that asks for identities needs the handshake library. */
struct sim_greeter_ops {
	enum pacer_result (*start)(struct sim_node *node);
	void (*serve)(struct sim_node *node);
	void (*stop)(struct sim_node *node);
};

struct sim_config {
	struct pacer_limits limits[2]; /* the client has as many tunnels as it has room for */
	uint64_t epoch_ns[2];
	struct pacer_shape shape;
	const struct pacer_class *classes; /* by rising id */
	uint32_t class_count;
	struct pacer_load_limit load; /* zeros for any */
	struct pacer_peer peer;	      /* for its timers and caps; the rest is filled in */
	struct sim_network network;
	uint64_t seed;		/* of keys, nonces and the streams' content */
	uint64_t socket_buffer; /* unread bytes that an application's socket holds */
	const struct hp_cipher *cipher;
	void (*export_key)(void *context, uint32_t spi, const uint8_t *key);
	void *context; /* the caller's own */

	/* From sim_use_identities(). */
	const struct sim_greeter_ops *greeter;
	struct pacer_gate gate;
	uint32_t renew_ms;
};

/* An application runs its steps in order. A reset of its socket fails its reads, not its script. */
enum sim_op {
	SIM_END,
	SIM_WRITE,    /* value bytes; never blocks */
	SIM_READ,     /* blocks until it has value more bytes, or the stream has ended */
	SIM_READ_ALL, /* blocks until the stream has ended */
	SIM_WAIT,     /* value nanoseconds */
	SIM_UNTIL,    /* the time is value */
	SIM_INDICATE,
	SIM_SHUTDOWN,
	SIM_CLOSE,
	SIM_RESET,
	SIM_CONNECT, /* makes the connection whose index is value */
};

struct sim_step {
	enum sim_op op;
	uint64_t value;
};

struct sim_app {
	const struct sim_step *steps; /* the caller's, until the run is over */

	/* Results. */
	uint64_t written, taken;  /* by the application; by GPace from those */
	uint64_t delivered, read; /* by GPace; by the application from those */
	uint64_t delivered_at;	  /* when the last byte was */
	bool started, finished;	  /* its script */
	bool got_fin, got_reset;
	bool corrupt; /* a byte was not the one that was written */

	struct gp_flow *flow;
	struct sim_connection *connection;
	uint64_t wake, goal;
	bool in_step, shut, closed, reset;
};

struct sim_connection {
	struct sim_app apps[2];
	uint64_t start; /* HP_NEVER to wait for a SIM_CONNECT */
	uint32_t tunnel;
	uint8_t service; /* its index's low bits: how the server tells which script to run */
	bool refused;	 /* the server's backend refuses it */
};

struct sim_flight;

struct sim_node {
	struct sim *sim;
	struct hp_engine *engine;
	struct gp_core *gpace;
	void *region;
	struct pacer_address address; /* change it to play a NAT */
	uint64_t stalled_until;	      /* the engine's host does not run before this */
	uint64_t busy_until;	      /* the tenant replies to no letter before this */
	uint64_t clock_behind;	      /* takes effect at a restart */
	struct pacer_event *events;   /* GPace's log */
	size_t event_count;

	enum sim_side side;
	void *memory;
	struct sim_greeter *greeter;
	uint64_t spi, first_iv; /* of the session of identities that it last sent under */
	struct hp_driver driver;
	struct hp_tenant tenant;
	unsigned int batch_count;
	uint64_t sent, boots;
	struct sim_flight *inbox;
	struct hp_packet *batch;
	uint8_t *buffer;
};

struct sim {
	struct sim_config config;
	uint64_t now;
	struct sim_node nodes[2];
	struct sim_connection **connections;
	size_t connection_count;
	struct sim_packet *trace;
	size_t trace_length;
};

/* Small limits, 1 ms epochs, a clean 2 ms network, and the stock exchanges. Change what you need.
 */
struct sim_config sim_defaults(void);

/* In place of shared keys. */
void sim_use_identities(struct sim_config *config, uint32_t delay_us, uint32_t renew_ms);

/* Returns NULL, having said why on stderr, if the engine refuses the configuration. */
struct sim *sim_create(const struct sim_config *config);
void sim_destroy(struct sim *sim);

/* The server's script starts when the connection reaches it. */
struct sim_connection *sim_connect(struct sim *sim, uint64_t start, const struct sim_step *client,
				   const struct sim_step *server);

void sim_run(struct sim *sim, uint64_t until);
/* Stops early, and returns true, when all scripts have finished and GPace holds no socket. */
bool sim_finish(struct sim *sim, uint64_t deadline);

enum pacer_result sim_command(struct sim *sim, enum sim_side side, struct pacer_command *command);
struct pacer_counters sim_counters(struct sim *sim, enum sim_side side);
struct pacer_tunnel_status sim_status(struct sim *sim, enum sim_side side, uint32_t tunnel);
/* Commits config.shape and config.classes again. */
enum pacer_result sim_reload(struct sim *sim);
/* Kills a side's engine and GPace, with no goodbye, and starts new ones. */
bool sim_restart(struct sim *sim, enum sim_side side);
/* Has a packet arrive at a side, as if from the other. */
void sim_inject(struct sim *sim, enum sim_side to, uint64_t time, const uint8_t *bytes,
		size_t length);

/* SplitMix64. */
static inline uint64_t sim_random(uint64_t *state)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

#endif
