/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The engine, as its hosts see it.
 *
 * One engine serves one tenant. Engines share nothing, so a tenant can hurt only itself, and a
 * host may run engines on several CPUs. An engine is passive: it has no clock, does no I/O, takes
 * no lock and allocates nothing. Calls on one engine must not overlap. Besides the cipher, it needs
 * only memcpy() and memset(), as all freestanding C does.
 *
 * Time is a count of epochs that never falls. Epoch n ends at its boundary, n * epoch_ns after the
 * host's origin. In each epoch that has work, host/driver.c calls hp_receive() for the packets that
 * have arrived, then hp_prepare(), has the batch sent at the boundary, and calls hp_finish().
 *
 * How long these calls take is secret, and the spin masks it. All that they return is public,
 * except for the result of hp_finish() and the answers to commands, which are the tenant's.
 */
#ifndef HYPACE_H
#define HYPACE_H

#include <pacer/mailbox.h>

#define HP_NEVER (~(uint64_t)0)
#define HP_NONCE_BYTES 12
#define HP_AAD_BYTES 8
#define HP_TAG_BYTES 16
#define HP_SALT_BYTES 4

/* AES-256 and AES-256-GCM. A context is 64-byte aligned, starts as zeros, and never moves. */
struct hp_cipher {
	size_t context_size;
	void (*block)(const uint8_t *key, const uint8_t *in, uint8_t *out);
	/* May be called again on a context that has a key. */
	void (*set_key)(void *context, const uint8_t *key);
	/* Erases the key, if there is one, and leaves the context as zeros. */
	void (*clear)(void *context);
	/* Both work in place. The tag follows the data. */
	void (*seal)(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length);
	bool (*open)(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length);
};

struct hp_host {
	const struct hp_cipher *cipher;
	uint64_t epoch_ns;
	uint64_t origin_ns;	       /* the wall clock at epoch 0, from 1970 */
	uint8_t seed[PACER_KEY_BYTES]; /* random, and new for every engine */
	/* For debugging, and normally NULL: is given each key, followed by its salt. */
	void (*export_key)(void *context, uint32_t spi, const uint8_t *key);
	void *context;
};

struct hp_path {
	struct pacer_address remote;
	uint8_t local[16]; /* the address that was called, or zeros to let the host choose */
	uint32_t endpoint; /* from PACER_OP_BIND; a peer may name one that was never bound */
};

struct hp_packet {
	struct hp_path path;
	uint32_t length;
	uint8_t *data;
};

/* A cookie goes to whatever address a hello bore. Every other packet is for a peer. */
static inline bool hp_is_for_stranger(const struct hp_packet *packet)
{
	const uint8_t *data = packet->data;

	return packet->length == PACER_SHORT_CELL && !(data[0] | data[1] | data[2] | data[3]);
}

struct hp_engine;

/* Bytes of private memory that an engine needs, or 0 if the limits are out of range. */
size_t hp_size(const struct pacer_limits *limits, const struct hp_cipher *cipher);

/*
 * `memory` is hp_size() bytes of zeros, 64-byte aligned. `region` is the tenant's
 * pacer_region_size() bytes, and stays mapped until hp_destroy(). Limits and host are copied.
 */
struct hp_engine *hp_create(void *memory, void *region, const struct pacer_limits *limits,
			    const struct hp_host *host);

/* Erases the keys. It does not touch the region. */
void hp_destroy(struct hp_engine *engine);

/* Runs a command, given in the host's own memory. `epoch` is the next that the host can run. */
void hp_command(struct hp_engine *engine, uint64_t epoch, struct pacer_command *command);

/* Takes one UDP payload, and decrypts it in place. The tenant must not be able to reach it. */
void hp_receive(struct hp_engine *engine, uint64_t epoch, const struct hp_path *path,
		uint8_t *packet, size_t length);

/*
 * Builds the epoch's batch, and returns the number of packets. `packets` has room for
 * limits.cells_per_epoch, and `buffer` for that many times limits.cell bytes. Packets lie back to
 * back in the buffer, in order, so a run of equal path and length can be sent as one train.
 */
unsigned int hp_prepare(struct hp_engine *engine, uint64_t epoch, struct hp_packet *packets,
			uint8_t *buffer);

/*
 * Releases parts and updates the rings. `epoch` is that of the boundary at which the batch left.
 * Returns whether the tenant should be woken.
 */
bool hp_finish(struct hp_engine *engine, uint64_t epoch);

/* The first epoch that has work if no packet arrives, or HP_NEVER. The host may sleep till then. */
uint64_t hp_next_epoch(const struct hp_engine *engine);

/* This epoch has work too. If the host runs only a later one, that is counted as late. */
void hp_owe(struct hp_engine *engine, uint64_t epoch);

/* The provider's view of a tenant. */
const struct pacer_public_counters *hp_counters(const struct hp_engine *engine);

/* What a provider has to give, to one tenant or to all. */
struct hp_budget {
	uint64_t memory; /* the engine's and the region's */
	uint64_t flows;
	uint64_t cells_per_epoch;
};

/* What these limits cost. They must be in range. */
struct hp_budget hp_budget_of(const struct pacer_limits *limits, const struct hp_cipher *cipher);

/* Takes all of `cost` from `left`, or if that would oversubscribe it, nothing. */
bool hp_budget_take(struct hp_budget *left, const struct hp_budget *cost);
void hp_budget_return(struct hp_budget *left, const struct hp_budget *cost);

#endif
