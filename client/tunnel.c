// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The tunnel comes up when a connection needs it. When it goes down again can be seen, so that
 * follows from what the wire has already shown, and never from when a connection ended.
 */
#include "tunnel.h"

#include <stdlib.h>
#include <string.h>

#include "tenant.h"
#include "text.h"
#include "usage.h"

#define TICK_MS 100
#define PATIENCE_MS 3000 /* with a way, in the first round of them; then twice this */
#define GIVE_UP_MS 30000 /* after the last want */
#define KEEP_TO_TCP_MS (30 * 60 * 1000)
#define ADDRESSES_MAX 3
#define KEEPALIVE_CELLS 2

static const struct invitation *invitation;
static enum via via;
static uint64_t idle_ms;
static uv_timer_t timer;

static bool awake, resolving, up, failed, by_tcp;
static const char *refusal;
static struct way ways[2 * ADDRESSES_MAX];
static unsigned int way_count, way, rounds;
static uint64_t way_at;	   /* when the way was taken, or stopped working */
static uint64_t wanted_at; /* these two while it is down, and up */
static uint64_t active_at;
static uint64_t tcp_until;
static uint64_t seen_cells, seen_events, seen_bytes;

static uint64_t now(void)
{
	return uv_now(uv_default_loop());
}

struct tunnel_status tunnel_status(void)
{
	struct tunnel_status status = { .state = TUNNEL_IDLE, .tcp = up && by_tcp };

	if ((status.sentence = invitation_expired(invitation))) {
		status.state = TUNNEL_EXPIRED;
	} else if (usage_today() >= usage_cap()) {
		status.state = TUNNEL_CAPPED;
		status.sentence = "Stopped at the daily cap; wait until tomorrow, or start Pacer "
				  "with a higher --daily-cap.";
	} else if (refusal) {
		status.state = TUNNEL_REFUSED;
		status.sentence = refusal;
	} else if (up) {
		status.state = TUNNEL_UP;
		status.sentence = !status.tcp ? "Connected."
				  : via == VIA_TCP
					  ? "Connected, by TCP."
					  : "Connected, by TCP, since UDP did not get through.";
	} else if (failed) {
		status.state = TUNNEL_UNREACHABLE;
		status.sentence = "The server does not answer; check that you are online, and if "
				  "you are, ask whether your invitation still holds.";
	} else if (awake) {
		status.state = TUNNEL_CONNECTING;
		status.sentence = "Connecting...";
	} else {
		status.sentence = "Ready. Nothing is sent until you open a site.";
	}
	return status;
}

static void hang_up(void)
{
	if (awake)
		engine_hang_up();
	awake = up = false;
	uv_timer_stop(&timer);
}

static void add_ways(const struct addrinfo *found, bool tcp)
{
	if (via == (tcp ? VIA_UDP : VIA_TCP) || (tcp && !invitation->tcp_port))
		return;
	for (int i = 0; found && i < ADDRESSES_MAX; i++, found = found->ai_next) {
		struct way *new = &ways[way_count++];

		memcpy(&new->address, found->ai_addr, found->ai_addrlen);
		/* Both families keep their port in the same place. */
		new->address.v4.sin_port = htons(tcp ? invitation->tcp_port : invitation->port);
		new->tcp = tcp;
	}
}

static void take_way(unsigned int index)
{
	way = index;
	way_at = now();
	if (way < way_count) {
		by_tcp = ways[way].tcp;
		engine_call(&ways[way]);
	}
}

static void resolved(uv_getaddrinfo_t *request, int error, struct addrinfo *found)
{
	bool tcp_first = now() < tcp_until;

	resolving = false;
	/* While the resolver is away, the last addresses may still be good. */
	if (!error && !up) {
		way_count = 0;
		add_ways(found, tcp_first);
		add_ways(found, !tcp_first);
	}
	uv_freeaddrinfo(found);
	if (awake && !up)
		take_way(0);
}

static void begin_round(void)
{
	static const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM };
	static uv_getaddrinfo_t request;

	way_at = now();
	if (!resolving)
		resolving = !uv_getaddrinfo(uv_default_loop(), &request, resolved, invitation->host,
					    NULL, &hints);
}

static void keep_calling(const struct view *view)
{
	if (up) {
		up = false;
		rounds = 0;
		way = way_count; /* it gets time to heal, and then a new round begins */
		wanted_at = now();
		way_at = view->wire.open ? now() : 0;
	}
	if (idle_ms && now() - wanted_at >= GIVE_UP_MS) {
		hang_up();
		return;
	}
	/* A way that fails at once is left at once, but rounds don't follow each other so. */
	if (resolving || (now() - way_at < (rounds ? 2 : 1) * PATIENCE_MS &&
			  (view->wire.open || way + 1 >= way_count)))
		return;
	if (way + 1 < way_count) {
		take_way(way + 1);
		return;
	}
	failed |= way < way_count || !way_count;
	rounds += failed;
	begin_round();
}

static bool is_idle(const struct view *view)
{
	const struct pacer_tunnel_status *tunnel = &view->tunnel;
	const struct pacer_public_counters *open = &view->counters.open;
	uint64_t cells = open->cells_sent + open->cells_received;
	uint64_t events = open->exchanges + open->continuations + open->bursts;
	uint64_t bytes = tunnel->bytes_sent + tunnel->bytes_received;

	/* Cover that never stops shows nothing to go by, so one bit is read at fixed times. */
	if (tunnel->mode == PACER_MODE_COVER && !tunnel->burst_us) {
		if (now() - active_at < idle_ms)
			return false;
		if (bytes == seen_bytes)
			return true;
		active_at += idle_ms;
		seen_bytes = bytes;
		return false;
	}
	if (events != seen_events || cells - seen_cells > KEEPALIVE_CELLS)
		active_at = now();
	seen_events = events;
	seen_cells = cells;
	return now() - active_at >= idle_ms;
}

static bool works(const struct view *view)
{
	return view->tunnel.state == PACER_STATE_UP && view->wire.open;
}

static const char *objection(const struct pacer_tunnel_status *tunnel)
{
	if (tunnel->refusal)
		return "This Pacer does not suit the server; ask whoever invited you for the newest "
		       "one, and for a new invitation.";
	if (tunnel->flags & PACER_SHAPE_LEARN)
		return "The server is in learn mode, which hides nothing, so Pacer has stopped; tell "
		       "whoever invited you.";
	return NULL;
}

static void note_up(const struct view *view)
{
	up = true;
	failed = false;
	active_at = now();
	seen_bytes = view->tunnel.bytes_sent + view->tunnel.bytes_received;
	if (!by_tcp || now() >= tcp_until)
		tcp_until = by_tcp ? now() + KEEP_TO_TCP_MS : 0;
}

/* When this is called is secret, so it gives the engine no order. */
void tunnel_poll(void)
{
	static const char *said;
	struct view view = engine_view();
	struct tunnel_status status;

	usage_note(view.wire.sent + view.wire.received);
	if (!awake && view.current && !view.wire.open)
		usage_save();
	if (awake && view.current && view.tunnel.role) {
		refusal = refusal ?: objection(&view.tunnel);
		if (!up && works(&view))
			note_up(&view);
	}
	status = tunnel_status();
	if (status.sentence != said)
		say("%s", said = status.sentence);
	tenant_admit(status.state == TUNNEL_UP, awake);
}

static void tick(uv_timer_t *unused)
{
	struct view view;

	tunnel_poll();
	view = engine_view();
	if (tunnel_status().state > TUNNEL_UNREACHABLE || (up && idle_ms && is_idle(&view)))
		hang_up();
	else if (view.current && !works(&view))
		keep_calling(&view);
	tunnel_poll();
}

void tunnel_want(void)
{
	wanted_at = now();
	if (!awake) {
		refusal = NULL;
		if (tunnel_status().state <= TUNNEL_UNREACHABLE) {
			awake = true;
			rounds = 0;
			uv_timer_start(&timer, tick, TICK_MS, TICK_MS);
			begin_round();
		}
	}
	tunnel_poll();
}

void tunnel_start(const struct invitation *given, enum via chosen, uint64_t idle)
{
	invitation = given;
	via = chosen;
	idle_ms = idle;
	uv_timer_init(uv_default_loop(), &timer);
	tenant_start(invitation);
}

void tunnel_stop(void)
{
	struct view view;

	tenant_stop();
	view = engine_view();
	usage_note(view.wire.sent + view.wire.received);
	usage_save();
}
