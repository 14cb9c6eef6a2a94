/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* gpaced's command line, and how it asks to be scheduled. */
#include "gpaced.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

/* Below hypaced's, whose deadlines are finer. */
#define REALTIME_PRIORITY 5
#define FALLBACK_NICE (-10)

static const char usage[] =
	"usage: gpaced [--control-fd FD] [--control PATH] [--no-priority]\n"
	"Moves bytes between TCP sockets and HyPace. `pacer serve`, `connect` and `up` start it.\n"
	"  --control-fd FD  take commands on this SOCK_SEQPACKET socket, and exit when it closes\n"
	"  --control PATH   take commands on a new socket, for this user alone\n"
	"  --no-priority    do not ask to run ahead of other processes\n";

struct gp_tenant *tenant;
bool has_priority;

void say(const char *format, ...)
{
	char line[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	fprintf(stderr, "gpaced: %s\n", line);
}

/* Time spent waiting for a CPU comes out of the application's decide, delay and grid. */
static bool ask_for_priority(void)
{
	struct sched_param parameters = { .sched_priority = REALTIME_PRIORITY };

	return !sched_setscheduler(0, SCHED_FIFO, &parameters) ||
	       !setpriority(PRIO_PROCESS, 0, FALLBACK_NICE);
}

static void allow_many_sockets(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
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

static int parse_fd(const char *text)
{
	char *end;
	long fd = strtol(text, &end, 10);

	return *text && !*end && fd >= 0 && fd <= INT_MAX ? fd : -1;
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
		{ "no-priority", no_argument, NULL, 'n' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *fd = NULL, *path = NULL;
	bool priority = true;
	int option, status = 1;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) > 0 && option != '?') {
		if (option == 'h') {
			fputs(usage, stdout);
			return 0;
		}
		fd = option == 'f' ? optarg : fd;
		path = option == 'c' ? optarg : path;
		priority &= option != 'n';
	}
	if (option > 0 || optind < argc || (!fd && !path)) {
		fputs(usage, stderr);
		return 2;
	}
	allow_many_sockets();
	has_priority = priority && ask_for_priority();
	if (succeeded(loop_start(), "epoll") && succeeded(watch_signals(fd), "signalfd") &&
	    (!fd || succeeded(control_adopt(parse_fd(fd)), "--control-fd")) &&
	    (!path || succeeded(control_listen(path), path)))
		status = loop_run();
	link_end();
	log_end();
	control_end();
	return status;
}
