/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The life of a tunnel: its peer, coming up with terms, keeping alive, and going down. */
#include "shaper.h"

#define STOCK_TIMEOUT_MS 30000
#define STOCK_KEEPALIVE_MS 3000
#define STOCK_REKEY_LOG2 24

#define CLIENT_TICK (250 * HP_MS)
#define SERVER_TICK HP_SECOND
#define PATIENCE (10 * HP_SECOND)    /* that connections wait for a tunnel that is down */
#define REFUSAL_REST (5 * HP_SECOND) /* before a server that we turned down is tried again */
#define OFFER_LIFE (5 * HP_SECOND)   /* for a client with an identity to send its first cell */
#define RETIREMENT HP_SECOND	     /* after the peer too has left a session */
#define SESSION_LIFE (2 * HP_MS * PACER_RENEW_MS_MAX)

static void send_control(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t kind)
{
	struct hp_part part = { .start = shaper->env.now, .cells = 1, .kind = kind };

	hp_source_stop(shaper, &tunnel->control);
	hp_source_start(shaper, &tunnel->control, &part);
}

/* A server answers a keep-alive in kind, so that both ends learn whether full cells pass. */
void hp_tunnel_pinged(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (hp_is_server(tunnel) && !tunnel->control.left && !tunnel->transport.slots.first &&
	    !tunnel->cover.left)
		send_control(shaper, tunnel, HP_PING);
}

static uint64_t packets_so_far(const struct hp_tunnel *tunnel)
{
	return tunnel->sessions.active->next_packet + tunnel->packets.top;
}

/* Both its age and its packets are public. */
static bool is_worn(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	const struct hp_session *session = tunnel->sessions.active;

	return tunnel->identity &&
	       (shaper->env.now - session->made_at >= tunnel->call.renew_ms * HP_MS ||
		(packets_so_far(tunnel) - session->packets_before) >> tunnel->peer.rekey_log2);
}

static void say_hello(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (tunnel->identity) {
		tunnel->call.has_cookie = false;
		hp_call_begin(shaper, tunnel);
		tunnel->call.tries += tunnel->call.tries < 2;
	} else {
		tunnel->next_hello_at =
			shaper->env.now + (2 * CLIENT_TICK << hp_min(tunnel->hellos, 2));
		hp_append(&shaper->greeting, &tunnel->greeting);
	}
	tunnel->hellos++;
}

static void client_tick(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	uint64_t now = shaper->env.now;

	if (tunnel->sessions.active && !tunnel->transport.slots.first &&
	    now - tunnel->heard_at >= tunnel->peer.keepalive_ms * HP_MS)
		send_control(shaper, tunnel, HP_PING);
	/* The old session stays meanwhile: if only the path was down, no flow is lost. */
	if ((!tunnel->sessions.active || hp_tunnel_silent(shaper, tunnel) ||
	     is_worn(shaper, tunnel)) &&
	    now >= tunnel->next_hello_at)
		say_hello(shaper, tunnel);
	if (!tunnel->up && (tunnel->refusal || now - tunnel->down_at >= PATIENCE))
		hp_filler_abandon(shaper->filler, tunnel->index);
}

/* A client that has vanished may not keep what others, who are still heard from, are waiting for.
 */
static bool in_the_way(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	bool holds_memory = tunnel->memory.reserved[HP_LARGE] || tunnel->memory.reserved[HP_SMALL];
	bool want_memory = shaper->memory.wanted[HP_LARGE] || shaper->memory.wanted[HP_SMALL];
	bool want_slots = shaper->pool.used >= shaper->env.limits.in_flight / 8 * 7 &&
			  shaper->env.now - shaper->starved_at < SERVER_TICK;

	return hp_is_server(tunnel) && hp_tunnel_silent(shaper, tunnel) &&
	       shaper->heard_at >= tunnel->heard_at + HP_SILENCE / 2 &&
	       ((holds_memory && want_memory) || want_slots);
}

/* Keys of identities don't outlast their use, whatever the peer does. */
static void expire_sessions(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_sessions *sessions = &tunnel->sessions;
	struct hp_env *env = &shaper->env;

	if (env->now >= sessions->retire_at)
		hp_session_end(env, &sessions->retiring);
	if (sessions->offered && env->now - sessions->offered->made_at >= OFFER_LIFE)
		hp_session_end(env, &sessions->offered);
	if (sessions->active && env->now - sessions->active->made_at >= SESSION_LIFE) {
		env->counters.tunnels_lost++;
		hp_tunnel_down(shaper, tunnel, true);
	}
	if (hp_is_server(tunnel) && !sessions->active && !sessions->offered)
		hp_tunnel_remove(shaper, tunnel);
}

static void HP_INDIRECT tick(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, tick);
	uint64_t quiet = hp_max(shaper->env.now - tunnel->heard_at, hp_stuck_for(shaper, tunnel));

	if (tunnel->sessions.active &&
	    (quiet >= tunnel->peer.timeout_ms * HP_MS || in_the_way(shaper, tunnel))) {
		shaper->env.counters.tunnels_lost++;
		hp_tunnel_down(shaper, tunnel, true);
	}
	if (tunnel->identity)
		expire_sessions(shaper, tunnel);
	if (tunnel->sessions.active)
		hp_health_tick(shaper, tunnel);
	if (tunnel->role == PACER_ROLE_CLIENT) {
		client_tick(shaper, tunnel);
		hp_timer_set(shaper, timer, shaper->env.now + CLIENT_TICK, tick);
	} else if (tunnel->sessions.active || tunnel->identity) {
		hp_timer_set(shaper, timer, shaper->env.now + SERVER_TICK, tick);
	}
}

void hp_tunnel_down(struct hp_shaper *shaper, struct hp_tunnel *tunnel, bool goodbye)
{
	struct hp_flow *flow;

	if (!tunnel->sessions.active)
		return;
	hp_filler_down(shaper->filler, tunnel->index);
	hp_transport_stop(&tunnel->transport, &shaper->pool);
	hp_timer_stop(shaper, &tunnel->wake);
	while ((flow = hp_first(&tunnel->flows, struct hp_flow, member)))
		hp_flow_free(shaper, flow);
	hp_source_stop(shaper, &tunnel->control);
	hp_source_stop(shaper, &tunnel->cover);
	hp_source_stop(shaper, &tunnel->refusals);
	hp_rounds_stop(shaper, tunnel);
	shaper->holding -= tunnel->held_cost + tunnel->released_cost;
	tunnel->held_cost = tunnel->released_cost = 0;
	hp_timer_stop(shaper, &tunnel->grid);
	hp_unlink(&tunnel->sending);
	hp_unlink(&tunnel->acking);
	hp_unlink(&tunnel->releasing);
	hp_session_end(&shaper->env, &tunnel->sessions.retiring);
	if (tunnel->sessions.offered && tunnel->sessions.offered->continues)
		hp_session_end(&shaper->env, &tunnel->sessions.offered);
	if (goodbye) {
		tunnel->sessions.leaving = tunnel->sessions.active;
		hp_append(&shaper->acking, &tunnel->acking);
	} else {
		hp_session_end(&shaper->env, &tunnel->sessions.active);
	}
	if (tunnel->up)
		tunnel->down_at = shaper->env.now;
	tunnel->sessions.active = NULL;
	tunnel->up = false;
	hp_name_publish(shaper, tunnel);
}

void hp_tunnel_refuse(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t refusal)
{
	hp_tunnel_down(shaper, tunnel, true);
	tunnel->refusal = refusal;
	tunnel->next_hello_at = shaper->env.now + REFUSAL_REST;
}

/* Terms can change under running flows, as long as these two stay. */
static bool compatible(const struct hp_terms *old, const struct hp_terms *new)
{
	return old->mode == new->mode && !old->burst_us == !new->burst_us;
}

static void apply_terms(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_terms *terms = &tunnel->terms;
	uint32_t payload = tunnel->cell - PACER_CELL_OVERHEAD;
	struct hp_stream_terms told = {
		.payload = payload,
		.request_bytes = hp_terms_request_cells(terms) * payload,
		.reply_bytes = terms->reply_cells * payload,
		.cover = terms->mode != PACER_MODE_EXCHANGES,
		.visits = terms->mode == PACER_MODE_VISITS,
		.reset = terms->flags & PACER_SHAPE_RESET,
	};

	hp_filler_terms(shaper->filler, tunnel->index, &told);
	if (!told.visits)
		tunnel->cover.spacing_ns = hp_is_server(tunnel) ? terms->down_ns : terms->up_ns;
	hp_rounds_apply_terms(shaper, tunnel);
	if (tunnel->up)
		return;
	tunnel->up = true;
	tunnel->refusal = PACER_REFUSAL_NONE;
	tunnel->grid_at = shaper->env.now;
	if (told.cover)
		hp_cover_start(shaper, tunnel);
	else
		hp_exchanges_start(shaper, tunnel);
}

/* Brings a server's tunnel in line with its shape. */
void hp_tunnel_reshape(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_terms *terms = &shaper->live->shapes[tunnel->peer.shape].terms;

	if (!tunnel->sessions.active ||
	    (tunnel->up && hp_equal(terms, &tunnel->terms, sizeof(*terms))))
		return;
	if (tunnel->up && !compatible(&tunnel->terms, terms)) {
		hp_tunnel_down(shaper, tunnel, true);
		return;
	}
	tunnel->terms = *terms;
	tunnel->terms_version++;
	send_control(shaper, tunnel, HP_TERMS);
	apply_terms(shaper, tunnel);
}

void hp_tunnel_take_terms(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t version,
			  const uint8_t *body)
{
	const struct pacer_peer *peer = &tunnel->peer;
	struct hp_terms old = tunnel->terms, *terms = &tunnel->terms;
	enum pacer_refusal refusal;

	if (hp_is_server(tunnel) || version <= tunnel->terms_version)
		return;
	tunnel->terms_version = version;
	hp_terms_read(terms, body);
	refusal = hp_terms_check(shaper, terms, tunnel->cell, false);
	if (tunnel->up && !compatible(&old, terms))
		refusal = PACER_REFUSAL_TERMS;
	else if (peer->max_part_cells && hp_terms_part_cells(terms) > peer->max_part_cells)
		refusal = PACER_REFUSAL_PART;
	else if (terms->closest_ns < peer->min_spacing_ns)
		refusal = PACER_REFUSAL_RATE;
	if (refusal)
		hp_tunnel_refuse(shaper, tunnel, refusal);
	else
		apply_terms(shaper, tunnel);
}

void hp_tunnel_activate(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
			struct hp_session *session, uint64_t rtt)
{
	tunnel->sessions.active = session;
	tunnel->sessions.offered = NULL;
	tunnel->heard_at = shaper->env.now;
	tunnel->terms_version = 0;
	tunnel->last_flow_id = 0;
	hp_zero(&tunnel->packets, sizeof(tunnel->packets));
	hp_zero(&tunnel->slots, sizeof(tunnel->slots));
	hp_zero(&tunnel->health, sizeof(tunnel->health));
	tunnel->resumed_at = tunnel->health.full_at = shaper->env.now;
	hp_transport_start(&tunnel->transport, shaper->env.now, rtt);
	shaper->env.counters.handshakes++;
	hp_name_publish(shaper, tunnel);
	if (hp_is_server(tunnel)) {
		hp_timer_set(shaper, &tunnel->tick, shaper->env.now + SERVER_TICK, tick);
		hp_tunnel_reshape(shaper, tunnel);
	} else {
		send_control(shaper, tunnel, HP_PING);
	}
}

void hp_tunnel_take_up(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		       struct hp_session *session, uint64_t elapsed)
{
	struct hp_sessions *sessions = &tunnel->sessions;
	/* The peer's delay is likely to be the same as ours. */
	uint64_t delay = session->identity ? shaper->post.delay_ns : 0;

	if (!session->continues) {
		hp_tunnel_activate(shaper, tunnel, session,
				   elapsed > delay ? elapsed - delay : elapsed);
		return;
	}
	session->next_packet = sessions->active->next_packet;
	session->packets_before = packets_so_far(tunnel);
	sessions->retiring = sessions->active;
	sessions->retire_at = HP_NEVER;
	sessions->active = session;
	sessions->offered = NULL;
	shaper->env.counters.renewals++;
	if (!hp_is_server(tunnel))
		send_control(shaper, tunnel, HP_PING);
}

void hp_tunnel_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		     const struct hp_session *session)
{
	shaper->heard_at = tunnel->heard_at = shaper->env.now;
	if (tunnel->sessions.retire_at == HP_NEVER && session == tunnel->sessions.active)
		tunnel->sessions.retire_at = shaper->env.now + RETIREMENT;
}

void hp_tunnel_expect(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t shape,
		      uint32_t timeout_ms)
{
	if (!tunnel->role) {
		tunnel->role = PACER_ROLE_SERVER;
		tunnel->identity = true;
		tunnel->cell = shaper->env.limits.cell;
		tunnel->cells_sent = tunnel->cells_received = 0;
		tunnel->hellos = tunnel->refusal = 0;
		hp_filler_role(shaper->filler, tunnel->index, PACER_ROLE_SERVER);
		hp_timer_set(shaper, &tunnel->tick, shaper->env.now + SERVER_TICK, tick);
	}
	if (!tunnel->sessions.active)
		tunnel->peer = (struct pacer_peer){ .shape = shape,
						    .timeout_ms = timeout_ms ?: STOCK_TIMEOUT_MS };
}

void hp_tunnel_remove(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (!tunnel->role)
		return;
	hp_tunnel_down(shaper, tunnel, true);
	hp_timer_stop(shaper, &tunnel->tick);
	hp_unlink(&tunnel->greeting);
	hp_session_end(&shaper->env, &tunnel->sessions.offered);
	if (hp_is_server(tunnel) && !tunnel->identity)
		hp_table_remove(&shaper->key_ids, &tunnel->node);
	if (!hp_is_server(tunnel))
		hp_letters_cancel(shaper, tunnel);
	hp_name_publish(shaper, tunnel);
	tunnel->identity = false;
	hp_handshake_remove(&tunnel->handshake);
	tunnel->role = PACER_ROLE_NONE;
	hp_filler_role(shaper->filler, tunnel->index, PACER_ROLE_NONE);
}

static void install(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		    const struct pacer_peer *peer, uint64_t key_id)
{
	hp_handshake_install(&shaper->env, &tunnel->handshake, peer->key,
			     peer->role == PACER_ROLE_SERVER);
	tunnel->role = peer->role;
	tunnel->cell = shaper->env.limits.cell;
	tunnel->down_at = tunnel->next_hello_at = shaper->env.now;
	tunnel->hellos = tunnel->refusal = 0;
	tunnel->cells_sent = tunnel->cells_received = tunnel->call.tries = 0;
	tunnel->terms = (struct hp_terms){ 0 };
	hp_filler_role(shaper->filler, tunnel->index, peer->role);
	if (hp_is_server(tunnel))
		hp_table_add(&shaper->key_ids, &tunnel->node, key_id);
	else
		hp_timer_set(shaper, &tunnel->tick, shaper->env.now, tick);
}

static bool peer_valid(const struct hp_shaper *shaper, const struct pacer_peer *peer)
{
	if (peer->role == PACER_ROLE_SERVER)
		return peer->shape < shaper->live->shape_count;
	return peer->role == PACER_ROLE_CLIENT && peer->endpoint < PACER_ENDPOINTS_MAX &&
	       peer->server.port && peer->rekey_log2 <= HP_REKEY_MAX &&
	       (!peer->rekey_log2 || peer->rekey_log2 >= HP_REKEY_MIN);
}

enum pacer_result hp_tunnel_configure(struct hp_shaper *shaper, const struct pacer_peer *peer,
				      uint32_t renew_ms)
{
	struct hp_tunnel *tunnel, *holder;
	uint64_t key_id;

	if (peer->tunnel >= shaper->env.limits.tunnels || (peer->role && !peer_valid(shaper, peer)))
		return PACER_BAD_VALUE;
	tunnel = &shaper->tunnels[peer->tunnel];
	if (!peer->role) {
		hp_letters_cancel(shaper, tunnel);
		hp_tunnel_remove(shaper, tunnel);
		return PACER_OK;
	}
	key_id = hp_key_id(&shaper->env, peer->key);
	holder = hp_table_find(&shaper->key_ids, key_id);
	if (peer->role == PACER_ROLE_SERVER && holder && holder != tunnel)
		return PACER_KEY_IN_USE;
	if (peer->role != tunnel->role || key_id != tunnel->handshake.key_id ||
	    tunnel->identity != !!renew_ms) {
		hp_tunnel_remove(shaper, tunnel);
		install(shaper, tunnel, peer, key_id);
		tunnel->identity = renew_ms;
	}
	tunnel->call.renew_ms = renew_ms;
	if (renew_ms)
		hp_copy(tunnel->call.key, peer->key, PACER_KEY_BYTES);
	tunnel->peer = *peer;
	hp_wipe(tunnel->peer.key, sizeof(tunnel->peer.key));
	tunnel->peer.timeout_ms = peer->timeout_ms ?: STOCK_TIMEOUT_MS;
	tunnel->peer.keepalive_ms = peer->keepalive_ms ?: STOCK_KEEPALIVE_MS;
	tunnel->peer.rekey_log2 = peer->rekey_log2 ?: STOCK_REKEY_LOG2;
	if (hp_is_server(tunnel))
		hp_tunnel_reshape(shaper, tunnel);
	else if (renew_ms && hp_equal(&tunnel->path.remote, &peer->server, sizeof(peer->server)))
		tunnel->path.endpoint = peer->endpoint; /* its session keeps to its own address */
	else
		tunnel->path =
			(struct hp_path){ .remote = peer->server, .endpoint = peer->endpoint };
	return PACER_OK;
}
