/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Posts letters to the tenant, and keeps its list of names true. See identity.h. */
#include "shaper.h"

void hp_letters_carve(struct hp_post *post, struct hp_arena *arena,
		      const struct pacer_limits *limits, const struct hp_cipher *cipher)
{
	struct hp_errand *errands = hp_carve(arena, limits->letters, sizeof(*errands));
	void *gate_context = hp_carve(arena, 1, cipher->context_size);
	void *call_context = hp_carve(arena, 1, cipher->context_size);
	struct hp_table tickets = { 0 };

	hp_table_carve(&tickets, arena, limits->tunnels);
	if (!post)
		return;
	post->errands = errands;
	post->gate_context = gate_context;
	post->call_context = call_context;
	post->tickets = tickets;
}

struct hp_errand *hp_errand_of(const struct hp_shaper *shaper, uint64_t number)
{
	return &shaper->post.errands[number & (shaper->env.limits.letters - 1)];
}

uint64_t hp_letters_due(const struct hp_shaper *shaper)
{
	const struct hp_post *post = &shaper->post;

	if (post->collected == post->posted)
		return HP_NEVER;
	return hp_errand_of(shaper, post->collected)->posted_at + post->delay_ns;
}

bool hp_letter_post(struct hp_shaper *shaper, struct hp_errand errand, const uint8_t *packet)
{
	struct hp_post *post = &shaper->post;
	struct pacer_letter *letter = &post->letter;
	struct hp_env *env = &shaper->env;

	if (post->posted - post->collected == env->limits.letters)
		return false;
	errand.posted_at = env->now;
	*hp_errand_of(shaper, post->posted) = errand;
	hp_zero(letter, sizeof(*letter));
	letter->kind = errand.kind;
	letter->tunnel = errand.tunnel;
	letter->spi = errand.spi;
	letter->room = hp_room(env->limits.rx_blocks) / env->limits.tunnels;
	letter->name = errand.name;
	letter->cell = errand.cell;
	letter->sender = errand.path.remote;
	if (packet)
		hp_copy(letter->message, packet + HP_ENVELOPE_MESSAGE,
			pacer_message_bytes(errand.cell));
	hp_filler_post(shaper->filler, post->posted++, letter);
	return true;
}

void hp_name_publish(struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	const struct hp_sessions *sessions = &tunnel->sessions;
	uint64_t name = sessions->offered ? PACER_NAME_OFFERED : PACER_NAME_NONE;

	if (tunnel->identity)
		hp_filler_name(shaper->filler, tunnel->index,
			       sessions->active ? sessions->active->name : name);
}

void hp_call_close(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (tunnel->call.hearings)
		hp_table_remove(&shaper->post.tickets, &tunnel->call.node);
	tunnel->call.hearings = 0;
}

void hp_letters_cancel(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	hp_call_close(shaper, tunnel);
	tunnel->first_letter = shaper->post.posted;
}

/* The tenant keeps only its newest handshake, so nothing more is taken for the last. */
void hp_call_begin(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_session *active = tunnel->sessions.active;
	uint64_t patience = 500 * HP_MS << hp_min(tunnel->call.tries, 2);
	struct hp_errand errand = {
		.kind = PACER_LETTER_CALL,
		.tunnel = tunnel->index,
		.spi = hp_spi_draw(&shaper->env, false),
		.name = active ? active->name : PACER_NAME_NONE,
	};

	hp_call_close(shaper, tunnel);
	hp_letter_post(shaper, errand, NULL);
	/* Two of the delays are ours, and the third stands for the server's. */
	tunnel->next_hello_at = shaper->env.now + 3 * shaper->post.delay_ns + patience;
}
