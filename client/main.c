// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * pacer-client: a reader's end of one tunnel, in one process.
 *
 *   browser -> proxy.c, request.c -> tenant.c -> rings -> engine.c -> wire.c -> UDP or TCP
 *              '------- the main thread -------'          '-- the engine's thread --'
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "browser.h"
#include "datagrams.h"
#include "files.h"
#include "options.h"
#include "pages.h"
#include "proxy.h"
#include "usage.h"

#define ANSWER_WITHIN_S 5
#define PASTED_LINES_MAX 1000

static struct invitation invitation;

static const char *read_saved(const char *path)
{
	struct text text = { 0 };
	int error = file_read(path, INVITATION_BYTES_MAX, &text);
	const char *problem = invitation_read(&invitation, text.bytes, error ? 0 : text.length);

	free(text.bytes);
	if (error && error != UV_EFBIG)
		return "That invitation can't be opened; check the name of its file, or use its link.";
	return problem;
}

/* A terminal quotes the name of a file that is dropped on it, or escapes its spaces. */
static const char *read_dropped(char *line)
{
	size_t length = 0;

	for (char *at = line + strspn(line, " '\""); *at; at++)
		if (at[0] != '\\' || at[1] != ' ')
			line[length++] = *at;
	while (length && strchr(" '\"\r\n", line[length - 1]))
		length--;
	line[length] = 0;
	return read_saved(line);
}

/* Mail may have broken the link into lines, so it ends when it is whole, or at a blank line. */
static const char *read_pasted(void)
{
	static char line[4096];
	const char *problem = invitation_read(&invitation, "", 0);
	bool typed = uv_guess_handle(0) == UV_TTY;
	struct text text = { 0 };

	if (typed)
		say("Paste your invitation's link here, or drag its file here, and press Enter.");
	for (int i = 0; problem && i < PASTED_LINES_MAX && fgets(line, sizeof(line), stdin); i++) {
		if (typed && text.length && !line[strspn(line, " \r\n")])
			break;
		if (typed && !text.length && !strstr(line, "pacer://"))
			return read_dropped(line);
		text_add(&text, "%s", line);
		if (text.length > INVITATION_BYTES_MAX)
			break;
		problem = invitation_read(&invitation, text.bytes, text.length);
		if (invitation.link)
			break;
		if (typed && !i)
			say("Paste the rest of it, or if that was all, press Enter again.");
	}
	free(text.bytes);
	return problem;
}

static const char *find_invitation(const char *given, const char *remembered)
{
	const char *problem;

	if (!given) {
		problem = read_saved(remembered);
		if (!problem)
			return NULL;
		if (invitation.link && uv_guess_handle(0) != UV_TTY)
			return problem;
		if (invitation.link)
			say("%s", problem);
	}
	if (!given || !strcmp(given, "-"))
		return read_pasted();
	if (!strstr(given, "pacer://"))
		return read_saved(given);
	problem = invitation_read(&invitation, given, strlen(given));
	if (!problem && invitation.has_secret)
		return "This link holds your private key, which other users can read in a command; "
		       "run pacer-client - and paste it there.";
	return problem;
}

static bool is_ready(uv_os_sock_t socket, bool writing)
{
	struct timeval timeout = { ANSWER_WITHIN_S };
	fd_set set;

	FD_ZERO(&set);
	FD_SET(socket, &set);
	return select(FD_SETSIZE, writing ? NULL : &set, writing ? &set : NULL, NULL, &timeout) > 0;
}

/* A page of the client that runs already, or NULL. */
static const char *ask(uint16_t port, const char *path)
{
	static char answer[1 << 17];
	char request[80], *body;
	union address address;
	uv_os_sock_t socket;
	size_t length = 0;
	long got;

	uv_ip4_addr("127.0.0.1", port, &address.v4);
	socket = socket_connect(SOCK_STREAM, &address);
	if (socket == NO_SOCKET)
		return NULL;
	snprintf(request, sizeof(request), "GET %s HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", path);
	got = is_ready(socket, true) ? socket_write(socket, request, strlen(request)) : 0;
	while (got > 0 && is_ready(socket, false) &&
	       (got = socket_read(socket, answer + length, sizeof(answer) - 1 - length)) > 0)
		length += got;
	socket_close(socket);
	answer[length] = 0;
	body = strstr(answer, "\r\n\r\n");
	return body && !strncmp(answer, "HTTP/1.1 200", 12) ? body + 4 : NULL;
}

static int show_status(const struct options *options)
{
	const char *page = ask(options->port, "/status.json");
	bool healthy;

	if (!page || !strstr(page, "\"healthy\""))
		die(EXIT_FAILED, "Pacer is not running; start it, or give the --port that it has.");
	healthy = strstr(page, "\"healthy\": true");
	fputs(options->json ? page : ask(options->port, "/status.txt") ?: "", stdout);
	return healthy ? 0 : EXIT_FAILED;
}

/* Starting Pacer a second time gives another window. */
static int join_running(const struct options *options)
{
	const char *theirs = ask(options->port, "/proxy.pac");
	struct text ours = { 0 };
	bool same;

	pages_add_pac(&ours);
	same = theirs && !strcmp(theirs, ours.bytes);
	free(ours.bytes);
	if (!same || options->command != BROWSE || options->cap)
		die(EXIT_FAILED,
		    "Port %u is in use, perhaps by Pacer; close that program, or add --port and "
		    "another number.",
		    options->port);
	browser_open(options->browser, options->folder, &invitation, options->port);
	say("Pacer is running already.");
	return 0;
}

static void open_udp_ports(struct options *options)
{
	for (unsigned int i = 0; i < options->udp_count; i++) {
		uv_os_sock_t socket = socket_listen(SOCK_DGRAM, &options->udp[i].port);

		if (socket == NO_SOCKET)
			die(EXIT_FAILED, "UDP port %u can't be used; choose another, above 1023.",
			    options->udp[i].port);
		datagrams_start(socket, options->udp[i].service);
		say("Service %u is at 127.0.0.1:%u (UDP).", options->udp[i].service,
		    options->udp[i].port);
	}
}

static void stop(uv_signal_t *signal, int number)
{
	uv_stop(signal->loop);
}

static int serve(struct options *options, const char *remembered)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP };
	static uv_signal_t signals[count_of(endings)];
	uv_os_sock_t listener = socket_listen(SOCK_STREAM, &options->port);

	pages_start(&invitation, options->port);
	if (listener == NO_SOCKET)
		return join_running(options);
	usage_start(options->folder, options->cap);
	if (file_write(remembered, invitation.link))
		say("The invitation could not be saved, so keep it for the next time.");
	for (size_t i = 0; i < count_of(endings); i++) {
		uv_signal_init(uv_default_loop(), &signals[i]);
		uv_signal_start(&signals[i], stop, endings[i]);
	}
	open_udp_ports(options);
	proxy_start(listener, &invitation);
	tunnel_start(&invitation, options->via, options->idle_ms);
	say("Pacer is running at http://127.0.0.1:%u/. Leave this window open while you read.",
	    options->port);
	tunnel_want();
	if (options->command == BROWSE)
		browser_open(options->browser, options->folder, &invitation, options->port);
	uv_run(uv_default_loop(), UV_RUN_DEFAULT);
	tunnel_stop();
	return 0;
}

int main(int count, char **words)
{
	static struct options options;
	static char *remembered;
	const char *problem;

	words = system_start(&count, words);
	options = options_read(count, words);
	remembered = text_of("%s/invitation.pacer", options.folder);
	if (options.command == STATUS)
		return show_status(&options);
	if (options.command == FORGET) {
		int error = file_remove(remembered);

		if (error && error != UV_ENOENT)
			die(EXIT_FAILED, "%s can't be removed (%s); delete it yourself.",
			    remembered, uv_strerror(error));
		say("The invitation is forgotten. To remove all else, delete %s.", options.folder);
		return 0;
	}
	problem = find_invitation(options.invitation, remembered);
	if (problem)
		die(EXIT_USAGE, "%s", problem);
	if (options.via == VIA_TCP && !invitation.tcp_port)
		die(EXIT_USAGE, "This invitation has no way in by TCP; leave out --via, or ask for "
				"one that has.");
	/* Else a resolver that does not answer would hold up the exit. */
	_Exit(serve(&options, remembered));
}
