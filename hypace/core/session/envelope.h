/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Wire 2: the envelopes in which the engine carries the handshake of identities, and the cookies by
 * which a client proves its address. An envelope's key comes from the server's public key. So it
 * keeps strangers out at the cost of one tag, and proves nothing more.
 */
#ifndef HP_ENVELOPE_H
#define HP_ENVELOPE_H

#include "../public.h"

#define HP_ENVELOPE_VERSION 2
#define HP_COOKIE_BYTES 16
/* Offsets. */
#define HP_ENVELOPE_COOKIE 24
#define HP_ENVELOPE_MESSAGE (HP_ENVELOPE_COOKIE + HP_COOKIE_BYTES)

enum hp_envelope {
	HP_ENVELOPE_HELLO = 1,
	HP_ENVELOPE_ANSWER = 2,
	HP_ENVELOPE_CHALLENGE = 3, /* a short cell, with a cookie and no message */
};

/* Of a packet that starts with four zeros. */
static inline bool hp_is_envelope(const uint8_t *packet)
{
	return packet[5] == HP_ENVELOPE_VERSION;
}

static inline unsigned int hp_envelope_kind(const uint8_t *packet)
{
	return packet[4];
}

/* A client draws 48 bits for each hello, and what comes back bears them. */
static inline uint64_t hp_envelope_ticket(const uint8_t *packet)
{
	return hp_get64(packet + 4) << 16 >> 16;
}

/* `context` is the cipher's, with the envelope's key. All after the header is in place. */
void hp_envelope_seal(struct hp_env *env, void *context, enum hp_envelope kind, uint64_t ticket,
		      uint8_t *packet, size_t length);
bool hp_envelope_open(const struct hp_env *env, void *context, uint8_t *packet, size_t length);

void hp_cookie_make(const struct hp_env *env, const uint8_t *key,
		    const struct pacer_address *address, uint8_t *cookie);
bool hp_cookie_check(const struct hp_env *env, const uint8_t *key,
		     const struct pacer_address *address, const uint8_t *cookie);

#endif
