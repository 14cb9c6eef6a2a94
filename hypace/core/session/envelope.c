/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "session.h"

#define AAD 4
#define NONCE (AAD + HP_AAD_BYTES)
/* A cookie is good for one to two of these. */
#define COOKIE_PERIOD (4 * HP_SECOND)

_Static_assert(NONCE + HP_NONCE_BYTES == HP_ENVELOPE_COOKIE &&
		       HP_ENVELOPE_MESSAGE + HP_TAG_BYTES == PACER_ENVELOPE_BYTES,
	       "the layout of an envelope");

/* All of a server's clients have the key, so a nonce is random. A count would name its sender. */
void hp_envelope_seal(struct hp_env *env, void *context, enum hp_envelope kind, uint64_t ticket,
		      uint8_t *packet, size_t length)
{
	hp_put32(packet, 0);
	hp_put64(packet + AAD, ticket);
	hp_put16(packet + AAD, kind << 8 | HP_ENVELOPE_VERSION);
	hp_random(env, packet + NONCE, HP_NONCE_BYTES);
	env->host.cipher->seal(context, packet + NONCE, packet + AAD, packet + HP_ENVELOPE_COOKIE,
			       length - HP_ENVELOPE_COOKIE - HP_TAG_BYTES);
}

bool hp_envelope_open(const struct hp_env *env, void *context, uint8_t *packet, size_t length)
{
	return env->host.cipher->open(context, packet + NONCE, packet + AAD,
				      packet + HP_ENVELOPE_COOKIE,
				      length - HP_ENVELOPE_COOKIE - HP_TAG_BYTES);
}

static void cookie_at(const struct hp_env *env, const uint8_t *key,
		      const struct pacer_address *address, uint64_t period, uint8_t *cookie)
{
	uint8_t message[sizeof(address->ip) + 2 + 8];

	hp_copy(message, address->ip, sizeof(address->ip));
	hp_put16(message + sizeof(address->ip), address->port);
	if (hp_has_subnet(address->ip))
		hp_zero(message + 8, 8 + 2);
	hp_put64(message + sizeof(address->ip) + 2, period);
	hp_cmac(env->host.cipher, key, message, sizeof(message), cookie);
}

void hp_cookie_make(const struct hp_env *env, const uint8_t *key,
		    const struct pacer_address *address, uint8_t *cookie)
{
	cookie_at(env, key, address, env->now / COOKIE_PERIOD, cookie);
}

bool hp_cookie_check(const struct hp_env *env, const uint8_t *key,
		     const struct pacer_address *address, const uint8_t *cookie)
{
	uint8_t expected[HP_COOKIE_BYTES];
	unsigned int age;

	for (age = 0; age < 2 && (hp_get64(cookie) || hp_get64(cookie + 8)); age++) {
		cookie_at(env, key, address, env->now / COOKIE_PERIOD - age, expected);
		if (hp_equal(expected, cookie, HP_COOKIE_BYTES))
			return true;
	}
	return false;
}
