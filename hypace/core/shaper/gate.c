/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * An envelope arrives, and may become a letter.
 *
 * When hellos come quickly, a server takes only those with a cookie, and a few at a time from one
 * network. That follows from counts of packets, never from how busy the tenant is.
 */
#include "shaper.h"

#define WARY HP_SECOND /* for which cookies are asked, after the last sign of a flood */
#define PER_NETWORK 8

enum pacer_result hp_gate_command(struct hp_shaper *shaper, const struct pacer_gate *gate)
{
	struct hp_post *post = &shaper->post;

	if (!shaper->env.limits.letters)
		return PACER_BAD_COMMAND;
	if (!gate->delay_us || gate->delay_us > PACER_DELAY_US_MAX ||
	    gate->flags & ~(PACER_GATE_OPEN | PACER_GATE_COOKIES))
		return PACER_BAD_VALUE;
	if (!post->delay_ns)
		hp_random(&shaper->env, post->cookie_key, sizeof(post->cookie_key));
	post->flags = gate->flags;
	post->delay_ns = gate->delay_us * HP_US;
	shaper->env.host.cipher->set_key(post->gate_context, gate->key);
	return PACER_OK;
}

/* Of an IPv4 address, or of an IPv6 address's /64. */
uint8_t *hp_gate_waiting(struct hp_shaper *shaper, const struct pacer_address *address)
{
	uint64_t network = hp_get64(address->ip) ?: hp_get64(address->ip + 8);

	return &shaper->post.waiting[network * shaper->post.tickets.multiplier >>
				     (64 - HP_NETWORKS_LOG2)];
}

static bool needs_cookie(struct hp_shaper *shaper, size_t length)
{
	struct hp_post *post = &shaper->post;
	uint64_t now = shaper->env.now;

	if (now - post->counting_since >= post->delay_ns) {
		post->counting_since = now;
		post->hellos = 0;
	}
	if (++post->hellos > hp_max(shaper->env.limits.letters / 16, 1))
		post->wary_until = now + WARY;
	/* An address that may be forged gets no more bytes than it sent. */
	return post->flags & PACER_GATE_COOKIES || now < post->wary_until ||
	       length < shaper->env.limits.cell;
}

/* Past an epoch's share, each has the same chance, wherever in the epoch it came. */
static bool challenge(struct hp_post *post, uint64_t ticket, const struct hp_path *path)
{
	uint32_t place = post->challenged++;
	bool has_room = place < HP_CHALLENGES;

	if (has_room)
		post->challenge_count++;
	else
		place = ((ticket + place) * post->tickets.multiplier >> 32) % post->challenged;
	if (place < HP_CHALLENGES)
		post->challenges[place] = (struct hp_challenge){ ticket, *path };
	return has_room;
}

static bool admit(struct hp_shaper *shaper, const struct hp_path *path, const uint8_t *hello,
		  size_t length)
{
	struct hp_post *post = &shaper->post;
	struct hp_env *env = &shaper->env;
	uint8_t *waiting = hp_gate_waiting(shaper, &path->remote), name[8];
	struct hp_errand errand = {
		.kind = PACER_LETTER_HELLO,
		.ticket = hp_envelope_ticket(hello),
		.path = *path,
		.cell = length,
	};

	if (needs_cookie(shaper, length) &&
	    !hp_cookie_check(env, post->cookie_key, &path->remote, hello + HP_ENVELOPE_COOKIE))
		return challenge(post, errand.ticket, path);
	/* The rest of the mailbox is for our own calls. */
	if (*waiting == PER_NETWORK ||
	    post->posted - post->collected >= env->limits.letters - env->limits.letters / 8)
		return false;
	hp_random(env, name, sizeof(name));
	errand.name = hp_max(hp_get64(name), PACER_NAME_OFFERED + 1);
	errand.spi = hp_spi_draw(env, true);
	++*waiting;
	return hp_letter_post(shaper, errand, hello);
}

/* Whoever sees a hello, and knows the server's public key, can forge these. The tenant can tell. */
static bool take_return(struct hp_shaper *shaper, const struct hp_path *path, uint8_t *packet,
			size_t length)
{
	struct hp_post *post = &shaper->post;
	struct hp_call *call = hp_table_find(&post->tickets, hp_envelope_ticket(packet));
	struct hp_errand errand = { .kind = PACER_LETTER_ANSWER, .path = *path, .cell = length };
	struct hp_tunnel *tunnel;

	if (!call)
		return false;
	tunnel = hp_container(call, struct hp_tunnel, call);
	shaper->env.host.cipher->set_key(post->call_context, call->key);
	if (!hp_envelope_open(&shaper->env, post->call_context, packet, length))
		return false;
	if (hp_envelope_kind(packet) == HP_ENVELOPE_ANSWER) {
		errand.tunnel = tunnel->index;
		hp_letter_post(shaper, errand, packet);
		if (call->hearings > 1)
			call->hearings--;
		else
			hp_call_close(shaper, tunnel);
	} else if (!call->has_cookie) {
		/* It serves for one hello, and so can't follow us to another address. */
		call->has_cookie = true;
		hp_copy(call->cookie, packet + HP_ENVELOPE_COOKIE, HP_COOKIE_BYTES);
		hp_call_begin(shaper, tunnel);
	}
	return true;
}

void hp_gate_take(struct hp_shaper *shaper, const struct hp_path *path, uint8_t *packet,
		  size_t length)
{
	unsigned int kind = hp_envelope_kind(packet);
	bool full = length >= PACER_CELL_MIN, genuine = false;

	if (kind == HP_ENVELOPE_HELLO && full && shaper->post.flags & PACER_GATE_OPEN) {
		genuine = hp_envelope_open(&shaper->env, shaper->post.gate_context, packet, length);
		if (genuine && !admit(shaper, path, packet, length))
			shaper->env.counters.hellos_turned_away++;
	} else if (kind == (full ? HP_ENVELOPE_ANSWER : HP_ENVELOPE_CHALLENGE)) {
		genuine = take_return(shaper, path, packet, length);
	}
	shaper->env.counters.junk_packets += !genuine;
}

bool hp_challenge_write(struct hp_shaper *shaper, struct hp_path *path, uint8_t *packet)
{
	struct hp_post *post = &shaper->post;
	const struct hp_challenge *challenge;

	if (!post->challenge_count)
		return false;
	challenge = &post->challenges[--post->challenge_count];
	*path = challenge->path;
	hp_zero(packet, PACER_SHORT_CELL);
	hp_cookie_make(&shaper->env, post->cookie_key, &path->remote, packet + HP_ENVELOPE_COOKIE);
	hp_envelope_seal(&shaper->env, post->gate_context, HP_ENVELOPE_CHALLENGE, challenge->ticket,
			 packet, PACER_SHORT_CELL);
	shaper->env.counters.cookies_sent++;
	return true;
}
