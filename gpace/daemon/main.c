/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* gpaced's command line and signals. */
#include "gpaced.h"

#include <errno.h>
#include <getopt.h>
#include <log_time.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "../../hypace/linux/realtime.h"

#define PRIORITY_MAX 99
#define STOCK_NICE (-10)
/* Strangers decide how much work there is. With more than this, the loop is no longer real-time. */
#define REALTIME_PERCENT 50

static const char usage[] =
	"usage: gpaced [--control-fd FD] [--control PATH] [--priority N | --no-priority]\n"
	"Moves bytes between TCP sockets and HyPace. `pacer serve`, `connect` and `up` start it.\n"
	"  --control-fd FD  take commands on this SOCK_SEQPACKET socket, and exit when it closes\n"
	"  --control PATH   take commands on a new socket, for this user alone\n"
	"  --priority N     ask for this real-time priority, from 1 to 99, under a watchdog\n"
	"  --no-priority    do not ask to run ahead of other processes\n";

struct gp_tenant *tenant;
static atomic_bool is_realtime;
static bool is_favoured;

void say(const char *format, ...)
{
	char line[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%sgpaced: %s\n", log_time().text, line);
}

static void allow_many_sockets(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

/* Time spent waiting for a CPU comes out of the application's decide, delay and grid. */
static void ask_for_priority(int realtime)
{
	int result = realtime ? realtime_enter(realtime, REALTIME_PERCENT, &is_realtime) : 0;

	if (result)
		say("warning: running without real-time priority: %s", strerror(-result));
	is_favoured = !setpriority(PRIO_PROCESS, 0, STOCK_NICE);
}

bool has_priority(void)
{
	return is_realtime || is_favoured;
}

static void terminated(struct watch *watch, uint32_t events)
{
	loop_stop(0);
}

/* A terminal's signals reach the whole group. They are for the owner, who stops things in order. */
static int watch_signals(bool owned)
{
	static struct watch signals = { .ready = terminated };
	sigset_t set;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	if (owned) {
		signal(SIGINT, SIG_IGN);
		signal(SIGHUP, SIG_IGN);
	} else {
		sigaddset(&set, SIGINT);
	}
	sigprocmask(SIG_BLOCK, &set, NULL);
	signals.fd = signalfd(-1, &set, SFD_CLOEXEC);
	return signals.fd < 0 ? -errno : loop_add(&signals, EPOLLIN);
}

/* Returns -1 unless it is a number from 0 to `most`. */
static int parse_number(const char *text, int most)
{
	char *end;
	long number = strtol(text, &end, 10);

	return *text && !*end && number >= 0 && number <= most ? number : -1;
}

static bool succeeded(int result, const char *what)
{
	if (result)
		say("%s: %s", what, strerror(-result));
	return !result;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "control-fd", required_argument, NULL, 'f' },
		{ "control", required_argument, NULL, 'c' },
		{ "priority", required_argument, NULL, 'p' },
		{ "no-priority", no_argument, NULL, 'n' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *fd = NULL, *path = NULL;
	bool priority = true;
	int option, realtime = 0, status = 1;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) > 0 && option != '?') {
		if (option == 'h') {
			fputs(usage, stdout);
			return 0;
		}
		fd = option == 'f' ? optarg : fd;
		path = option == 'c' ? optarg : path;
		realtime = option == 'p' ? parse_number(optarg, PRIORITY_MAX) : realtime;
		priority &= option != 'n';
	}
	if (option > 0 || optind < argc || (!fd && !path) || realtime < 0) {
		fputs(usage, stderr);
		return 2;
	}
	allow_many_sockets();
	if (priority)
		ask_for_priority(realtime);
	if (succeeded(loop_start(), "epoll") && succeeded(watch_signals(fd), "signalfd") &&
	    succeeded(closer_start(), "can't start a thread") &&
	    (!fd || succeeded(control_adopt(parse_number(fd, INT_MAX)), "--control-fd")) &&
	    (!path || succeeded(control_listen(path), path)))
		status = loop_run();
	link_end();
	log_end();
	control_end();
	return status;
}
