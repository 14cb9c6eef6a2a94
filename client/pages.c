// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "pages.h"

#include <string.h>

#include "tunnel.h"
#include "usage.h"

#define HTTP_PORT 80
#define HTTPS_PORT 443

static const struct invitation *invitation;
static uint16_t proxy_port;

static const char *const states[] = {
	[TUNNEL_IDLE] = "idle",	      [TUNNEL_CONNECTING] = "connecting",
	[TUNNEL_UP] = "up",	      [TUNNEL_UNREACHABLE] = "unreachable",
	[TUNNEL_CAPPED] = "capped",   [TUNNEL_EXPIRED] = "expired",
	[TUNNEL_REFUSED] = "refused",
};

void pages_start(const struct invitation *given, uint16_t port)
{
	invitation = given;
	proxy_port = port;
}

static void add_host(struct text *text, const char *host)
{
	text_add(text, strchr(host, ':') ? "[%s]" : "%s", host);
}

static void add_origin(struct text *text, const struct site *site)
{
	text_add(text, site->port == HTTP_PORT ? "http://" : "https://");
	add_host(text, site->host);
	if (site->port != HTTP_PORT && site->port != HTTPS_PORT)
		text_add(text, ":%u", site->port);
}

/*
 * A site's host goes to the proxy on every port, with no DIRECT to fall back on. Plain HTTP takes
 * SOCKS, so that each connection has one site, but every browser and system knows PROXY.
 */
void pages_add_pac(struct text *text)
{
	text_add(text, "function FindProxyForURL(url, host) {\n  var sites = \" ");
	for (unsigned int i = 0; i < invitation->site_count; i++)
		text_add(text, "%s,%u ", invitation->sites[i].host, invitation->sites[i].port);
	text_add(
		text,
		"\";\n"
		"  var site = \" \" + host.toLowerCase().replace(/^\\[|\\]$|\\.$/g, \"\") + \",\";\n"
		"  var plain = /^http:\\/\\/[^\\/]*?(?::(\\d+))?\\//.exec(url);\n"
		"  if (sites.indexOf(site) < 0)\n"
		"    site = site.replace(/[^ .]+/, \"*\");\n"
		"  if (sites.indexOf(site) < 0)\n"
		"    return \"DIRECT\";\n"
		"  if (plain && sites.indexOf(site + (plain[1] || 80) + \" \") >= 0)\n"
		"    return \"SOCKS5 127.0.0.1:%u; PROXY 127.0.0.1:%u\";\n"
		"  return \"PROXY 127.0.0.1:%u\";\n"
		"}\n",
		proxy_port, proxy_port, proxy_port);
}

static void add_usage(struct text *text)
{
	text_add(text, "Used today: ");
	text_add_size(text, usage_today());
	if (usage_cap() != NO_CAP) {
		text_add(text, " of ");
		text_add_size(text, usage_cap());
	}
	text_add(text, ".");
}

/* Adds each departure that has happened, as `format` has it, with `between` among them. */
static void add_departures(struct text *text, const char *format, const char *between)
{
	const struct pacer_counters counters = engine_view().counters;
	const char *before = "";

#define ADD(kind, name, departure)                                                     \
	if (departure && counters.kind.name) {                                         \
		text_add(text, "%s", before);                                          \
		text_add(text, format, #name, (unsigned long long)counters.kind.name); \
		before = between;                                                      \
	}
#define ADD_PUBLIC(name, departure, help) ADD(open, name, departure)
#define ADD_SECRET(name, departure, help) ADD(secret, name, departure)
	PACER_PUBLIC_COUNTERS(ADD_PUBLIC)
	PACER_SECRET_COUNTERS(ADD_SECRET)
}

static void add_plain(struct text *text, const struct tunnel_status *status)
{
	text_add(text, "%s\n", status->sentence);
	add_usage(text);
	text_add(text, "\nServer: %s\n", invitation->host);
	for (unsigned int i = 0; i < invitation->site_count; i++) {
		text_add(text, "Site: ");
		add_origin(text, &invitation->sites[i]);
		text_add(text, "/\n");
	}
	add_departures(text, "Departure: %s, %llu times\n", "");
}

static void add_json(struct text *text, const struct tunnel_status *status)
{
	struct view view = engine_view();
	const char *way = status->tcp ? "\"tcp\"" : "\"udp\"";

	text_add(text, "{\"format\": 1, \"state\": \"%s\", \"via\": %s, \"text\": \"%s\",\n",
		 states[status->state], status->state == TUNNEL_UP ? way : "null",
		 status->sentence);
	text_add(text, " \"healthy\": %s, \"server\": \"%s\", \"sites\": [",
		 status->state <= TUNNEL_UP ? "true" : "false", invitation->host);
	for (unsigned int i = 0; i < invitation->site_count; i++) {
		text_add(text, i ? ", \"" : "\"");
		add_host(text, invitation->sites[i].host);
		text_add(text, ":%u\"", invitation->sites[i].port);
	}
	text_add(text,
		 "],\n \"bytes_sent\": %llu, \"bytes_received\": %llu, \"bytes_today\": %llu, ",
		 (unsigned long long)view.wire.sent, (unsigned long long)view.wire.received,
		 (unsigned long long)usage_today());
	if (usage_cap() == NO_CAP)
		text_add(text, "\"daily_cap\": null");
	else
		text_add(text, "\"daily_cap\": %llu", (unsigned long long)usage_cap());
	text_add(text, ",\n \"departures\": {");
	add_departures(text, "\"%s\": %llu", ", ");
	text_add(text, "}}\n");
}

static void add_html(struct text *text, const struct tunnel_status *status)
{
	text_add(text,
		 "<!doctype html><html lang=en><meta charset=utf-8><title>Pacer</title>\n"
		 "<meta name=viewport content='width=device-width'><meta http-equiv=refresh "
		 "content=5>\n"
		 "<style>:root{color-scheme:light dark}body{font:1.1em/1.5 system-ui,sans-serif;"
		 "max-width:34em;margin:3em auto;padding:0 1em}#state{border-left:.4em solid %s;"
		 "padding:.5em 1em;background:#8882}</style>\n"
		 "<h1>Pacer</h1><p id=state role=status>%s<p>",
		 status->state > TUNNEL_UP    ? "#c33"
		 : status->state == TUNNEL_UP ? "#2a5"
					      : "#888",
		 status->sentence);
	add_usage(text);
	text_add(text, "\n<h2>Your sites</h2><ul>\n");
	for (unsigned int i = 0; i < invitation->site_count; i++) {
		if (invitation->sites[i].host[0] == '*') {
			text_add(text, "<li>%s\n", invitation->sites[i].host);
			continue;
		}
		text_add(text, "<li><a target=_blank rel=noreferrer href='");
		add_origin(text, &invitation->sites[i]);
		text_add(text, "/'>%s</a>\n", invitation->sites[i].host);
	}
	text_add(text,
		 "</ul><p>In the browser window that Pacer opened, those who watch the network "
		 "can see that you visit these sites, but not which of their pages you read. "
		 "Other sites and other windows are not protected.\n");
}

const char *pages_add(struct text *text, const char *path)
{
	struct tunnel_status status = tunnel_status();

	if (!strcmp(path, "/proxy.pac")) {
		pages_add_pac(text);
		return "application/x-ns-proxy-autoconfig";
	}
	if (!strcmp(path, "/status.txt")) {
		add_plain(text, &status);
		return "text/plain";
	}
	if (!strcmp(path, "/status.json")) {
		add_json(text, &status);
		return "application/json";
	}
	if (strcmp(path, "/") != 0)
		return NULL;
	add_html(text, &status);
	return "text/html";
}
