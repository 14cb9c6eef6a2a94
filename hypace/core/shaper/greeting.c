/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds the tunnel that a greeting is for, and acts on what its handshake makes of it. */
#include "shaper.h"

void hp_greeting_write(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t *packet)
{
	if (hp_is_server(tunnel))
		hp_answer_write(&shaper->env, &tunnel->handshake, packet);
	else
		hp_hello_write(&shaper->env, &tunnel->handshake, &tunnel->sessions,
			       tunnel->peer.rekey_log2, packet);
}

static bool take_hello(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		       const struct hp_path *path, const uint8_t *hello, size_t length)
{
	enum hp_verdict verdict =
		hp_hello_read(&shaper->env, &tunnel->handshake, &tunnel->sessions, hello, length);

	if (verdict == HP_OFFERED) {
		tunnel->caller = *path;
		hp_append(&shaper->greeting, &tunnel->greeting);
	}
	return verdict != HP_FORGED;
}

static bool take_answer(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const uint8_t *answer,
			size_t length)
{
	struct hp_handshake *handshake = &tunnel->handshake;
	struct hp_env *env = &shaper->env;

	if (!hp_answer_read(env, handshake, answer, length))
		return false;
	tunnel->hellos = 0;
	env->counters.tunnels_lost += tunnel->sessions.active != NULL;
	hp_tunnel_down(shaper, tunnel, false);
	tunnel->cell = length;
	if (length > env->limits.cell)
		hp_tunnel_refuse(shaper, tunnel, PACER_REFUSAL_CELL);
	else
		hp_tunnel_activate(shaper, tunnel,
				   hp_handshake_session(env, handshake, &tunnel->sessions),
				   env->now - handshake->hello_at);
	return true;
}

void hp_greeting_read(struct hp_shaper *shaper, const struct hp_path *path, const uint8_t *packet,
		      size_t length)
{
	uint64_t whom = 0;
	enum hp_greeting kind = hp_greeting_peek(packet, length, &whom);
	struct hp_tunnel *tunnel = kind == HP_HELLO ? hp_table_find(&shaper->key_ids, whom) : NULL;
	bool genuine = false;

	if (tunnel)
		genuine = take_hello(shaper, tunnel, path, packet, length);
	else if (kind == HP_ANSWER && whom < shaper->env.limits.tunnels)
		genuine = take_answer(shaper, &shaper->tunnels[whom], packet, length);
	shaper->env.counters.junk_packets += !genuine;
}
