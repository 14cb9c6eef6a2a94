// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "text.h"
#include "usage.h"

#define STOCK_PORT 4580
#define STOCK_IDLE_MS 120000

static const char help[] =
	"Read a site through Pacer, so that the network can't tell which pages.\n\n"
	"  pacer-client [browse] [INVITATION]  start, and open a browser that is set up\n"
	"  pacer-client run [INVITATION]       start only the proxy\n"
	"  pacer-client status [--json]        say whether it is connected, and the data used\n"
	"  pacer-client forget                 remove the invitation that it remembers\n\n"
	"INVITATION is a file or a pacer:// link. With none, it takes the last one, or asks you to\n"
	"paste one. With -, it always asks.\n\n"
	"  --daily-cap SIZE    stop for the day after this, as in 2GB, or none; it is remembered\n"
	"                      (at first: 500MB)\n"
	"  --idle TIME         disconnect after so long unused, as in 10min, or never (default: 2min)\n"
	"  --via udp|tcp       use only this (default: UDP, and TCP where that is blocked)\n"
	"  --port PORT         of the proxy and its pages, on 127.0.0.1 (default: 4580)\n"
	"  --udp SERVICE=PORT  carry datagrams from this local port to a UDP service of the server\n"
	"  --browser PROGRAM   Firefox, or any browser that is built on Chromium\n"
	"  --folder FOLDER     where to keep the invitation, the count of data and the browser\n"
	"  --help, --version\n";

static const char *const commands[] = { "browse", "run", "status", "forget" };

struct unit {
	const char *name;
	double worth;
};

static const struct unit sizes[] = {
	{ "kB", 1e3 }, { "MB", 1e6 },	   { "GB", 1e9 },      { "k", 1e3 },	   { "M", 1e6 },
	{ "G", 1e9 },  { "KiB", 1 << 10 }, { "MiB", 1 << 20 }, { "GiB", 1 << 30 }, { NULL },
};
static const struct unit times[] = {
	{ "s", 1e3 }, { "min", 6e4 }, { "m", 6e4 }, { "h", 36e5 }, { NULL }
};

/* Returns 0 if it is none. */
static uint64_t amount(const char *text, const struct unit *unit)
{
	char *rest;
	double number = strtod(text, &rest);

	rest += strspn(rest, " ");
	while (unit->name && strcasecmp(rest, unit->name) != 0)
		unit++;
	return number > 0 && number < 1e9 ? number * unit->worth : 0;
}

/* Returns what follows it, or NULL. */
static const char *take_number(const char *text, unsigned long most, unsigned long *number)
{
	char *rest;

	*number = strtoul(text, &rest, 10);
	return *text >= '0' && *text <= '9' && *number <= most ? rest : NULL;
}

static bool take_port(const char *text, uint16_t *port)
{
	unsigned long number;

	text = take_number(text, UINT16_MAX, &number);
	*port = number;
	return text && !*text;
}

/* Returns what the value should have been, or NULL. */
static const char *take_value(struct options *options, const char *flag, const char *value)
{
	if (!strcmp(flag, "--folder")) {
		options->folder = value;
		return *value ? NULL : "a folder";
	}
	if (!strcmp(flag, "--browser")) {
		options->browser = value;
		return *value ? NULL : "a program";
	}
	if (!strcmp(flag, "--port"))
		return take_port(value, &options->port) ? NULL : "a number up to 65535";
	if (!strcmp(flag, "--daily-cap")) {
		options->cap = strcasecmp(value, "none") ? amount(value, sizes) : NO_CAP;
		return options->cap ? NULL : "a size with its unit, as in 500MB, or none";
	}
	if (!strcmp(flag, "--idle")) {
		options->idle_ms = amount(value, times);
		return options->idle_ms >= 1000 || !strcasecmp(value, "never")
			       ? NULL
			       : "a time of 1s or more, as in 10min, or never";
	}
	if (!strcmp(flag, "--via")) {
		options->via = strcasecmp(value, "tcp") ? VIA_UDP : VIA_TCP;
		return options->via == VIA_TCP || !strcasecmp(value, "udp") ? NULL : "udp or tcp";
	}
	if (!strcmp(flag, "--udp")) {
		unsigned long service;

		value = take_number(value, PACER_SERVICES_MAX - 2, &service);
		if (options->udp_count == UDP_PORTS_MAX || !value || *value != '=' ||
		    !take_port(value + 1, &options->udp[options->udp_count].port))
			return "a service's number and a local port, as in 1=5300, up to 16 times";
		options->udp[options->udp_count++].service = service;
		return NULL;
	}
	die(EXIT_USAGE, "Pacer does not know %.40s; see pacer-client --help.", flag);
}

/* Returns how many more words it has used. */
static int take_flag(struct options *options, char *flag, const char *next)
{
	char *equals = strchr(flag, '=');
	const char *wanted;

	if (!strcmp(flag, "--help") || !strcmp(flag, "-h") || !strcmp(flag, "--version")) {
		fputs(flag[2] == 'v' ? "pacer-client " PACER_VERSION "\n" : help, stdout);
		exit(0);
	}
	if (!strcmp(flag, "--json")) {
		options->json = true;
		return 0;
	}
	if (equals)
		*equals = 0;
	wanted = take_value(options, flag, equals ? equals + 1 : next ?: "");
	if (wanted)
		die(EXIT_USAGE, "%s needs %s.", flag, wanted);
	return !equals;
}

struct options options_read(int count, char **words)
{
	struct options options = { .port = STOCK_PORT, .idle_ms = STOCK_IDLE_MS };
	bool first = true;

	for (int i = 1; i < count; i++) {
		size_t command = 0;

		if (words[i][0] == '-' && words[i][1]) {
			i += take_flag(&options, words[i], words[i + 1]);
			continue;
		}
		while (command < count_of(commands) && strcmp(words[i], commands[command]) != 0)
			command++;
		if (first && command < count_of(commands))
			options.command = command;
		else if (!options.invitation && options.command <= RUN)
			options.invitation = words[i];
		else
			die(EXIT_USAGE, "There is a word too many; see pacer-client --help.");
		first = false;
	}
	options.folder = options.folder ?: system_state_folder();
	if (!options.folder)
		die(EXIT_USAGE, "Pacer can't find your home; name a folder for it with --folder.");
	return options;
}
