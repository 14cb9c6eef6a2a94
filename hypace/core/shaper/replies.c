/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Acts on the tenant's replies. The tunnel may have changed since the tenant looked at it, and the
 * tenant may lie, so each is checked. One that no longer fits is dropped, and the client tries
 * again.
 */
#include "shaper.h"

#define REPLIES_PER_EPOCH 4 /* making a session costs many cells' time */
#define HEARINGS 4

static void put_message(const struct hp_shaper *shaper, uint8_t *packet)
{
	uint32_t cell = shaper->env.limits.cell;

	hp_zero(packet, cell);
	hp_copy(packet + HP_ENVELOPE_MESSAGE, shaper->post.reply.message,
		pacer_message_bytes(cell));
}

static bool send_hello(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		       const struct hp_errand *errand, struct hp_path *path, uint8_t *packet)
{
	struct hp_call *call = &tunnel->call;
	struct hp_post *post = &shaper->post;
	struct hp_env *env = &shaper->env;
	uint8_t ticket[8] = { 0 };

	hp_call_close(shaper, tunnel);
	hp_random(env, ticket + 2, sizeof(ticket) - 2);
	hp_table_add(&post->tickets, &call->node, hp_get64(ticket));
	call->hearings = HEARINGS;
	call->spi = errand->spi;
	call->sent_at = env->now;
	put_message(shaper, packet);
	if (call->has_cookie)
		hp_copy(packet + HP_ENVELOPE_COOKIE, call->cookie, HP_COOKIE_BYTES);
	env->host.cipher->set_key(post->call_context, call->key);
	hp_envelope_seal(env, post->call_context, HP_ENVELOPE_HELLO, hp_get64(ticket), packet,
			 env->limits.cell);
	env->counters.hellos_sent++;
	/* A session keeps to one address of ours, but a hello goes from whichever we have now. */
	*path = (struct hp_path){ .remote = tunnel->path.remote,
				  .endpoint = tunnel->path.endpoint };
	return true;
}

static bool fits(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel, uint32_t spi)
{
	const struct pacer_reply *reply = &shaper->post.reply;
	const struct hp_session *active = tunnel->sessions.active;

	if (reply->name <= PACER_NAME_OFFERED || hp_table_find(&shaper->env.spis, spi))
		return false;
	return !(reply->flags & PACER_REPLY_CONTINUES) || (active && active->name == reply->name);
}

static struct hp_session *make_session(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
				       uint32_t spi)
{
	const struct pacer_reply *reply = &shaper->post.reply;
	struct hp_session *session = hp_session_place(&shaper->env, &tunnel->sessions);

	session->server = hp_is_server(tunnel);
	session->continues = reply->flags & PACER_REPLY_CONTINUES;
	session->tunnel = tunnel->index;
	session->name = reply->name;
	session->spi_in = spi;
	session->spi_out = reply->spi;
	session->room = reply->room;
	hp_session_start_with(&shaper->env, session, reply->secret);
	return session;
}

static bool send_answer(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
			const struct hp_errand *errand, struct hp_path *path, uint8_t *packet)
{
	const struct pacer_reply *reply = &shaper->post.reply;
	struct hp_post *post = &shaper->post;

	if ((tunnel->role && !(tunnel->identity && hp_is_server(tunnel))) ||
	    !(post->flags & PACER_GATE_OPEN) || reply->shape >= shaper->live->shape_count ||
	    !fits(shaper, tunnel, errand->spi))
		return false;
	hp_tunnel_expect(shaper, tunnel, reply->shape, reply->timeout_ms);
	tunnel->sessions.offered = make_session(shaper, tunnel, errand->spi);
	hp_copy(tunnel->sessions.offered->host, errand->path.remote.ip, 16);
	hp_name_publish(shaper, tunnel);
	put_message(shaper, packet);
	hp_envelope_seal(&shaper->env, post->gate_context, HP_ENVELOPE_ANSWER, errand->ticket,
			 packet, shaper->env.limits.cell);
	*path = errand->path;
	return true;
}

static void take_session(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
			 const struct hp_errand *errand)
{
	bool continues = shaper->post.reply.flags & PACER_REPLY_CONTINUES;
	struct hp_call *call = &tunnel->call;

	if (!fits(shaper, tunnel, call->spi))
		return;
	hp_letters_cancel(shaper, tunnel);
	call->tries = tunnel->hellos = 0;
	if (!continues) {
		shaper->env.counters.tunnels_lost += tunnel->sessions.active != NULL;
		hp_tunnel_down(shaper, tunnel, false);
		tunnel->cell = errand->cell;
	}
	if (tunnel->cell > shaper->env.limits.cell) {
		hp_tunnel_refuse(shaper, tunnel, PACER_REFUSAL_CELL);
		return;
	}
	/* Should this address go, cells then fail to leave, and don't name us at the next. */
	hp_copy(tunnel->path.local, errand->path.local, sizeof(tunnel->path.local));
	hp_tunnel_take_up(shaper, tunnel, make_session(shaper, tunnel, call->spi),
			  errand->posted_at - call->sent_at);
}

static bool act(struct hp_shaper *shaper, uint64_t number, struct hp_path *path, uint8_t *packet)
{
	const struct hp_errand *errand = hp_errand_of(shaper, number);
	struct pacer_reply *reply = &shaper->post.reply;
	struct hp_tunnel *tunnel;
	uint32_t index;

	if (!hp_door_reply(shaper->filler, number, reply)) {
		shaper->env.counters.late_handshakes++;
		return false;
	}
	index = errand->kind == PACER_LETTER_HELLO ? reply->tunnel : errand->tunnel;
	if (!(reply->flags & PACER_REPLY_ACCEPTED) || index >= shaper->env.limits.tunnels)
		return false;
	tunnel = &shaper->tunnels[index];
	if (number < tunnel->first_letter)
		return false;
	if (errand->kind == PACER_LETTER_CALL)
		return send_hello(shaper, tunnel, errand, path, packet);
	if (errand->kind == PACER_LETTER_HELLO)
		return send_answer(shaper, tunnel, errand, path, packet);
	take_session(shaper, tunnel, errand);
	return false;
}

bool hp_reply_write(struct hp_shaper *shaper, struct hp_path *path, uint8_t *packet)
{
	struct hp_post *post = &shaper->post;
	bool written = false;

	while (!written && hp_letters_due(shaper) <= shaper->env.now &&
	       post->collected_now < REPLIES_PER_EPOCH) {
		const struct hp_errand *errand = hp_errand_of(shaper, post->collected);

		if (errand->kind == PACER_LETTER_HELLO)
			--*hp_gate_waiting(shaper, &errand->path.remote);
		written = act(shaper, post->collected, path, packet);
		hp_wipe(post->reply.secret, sizeof(post->reply.secret));
		hp_filler_collected(shaper->filler, post->collected++);
		post->collected_now++;
	}
	return written;
}
