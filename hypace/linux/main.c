// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* hypaced: HyPace's host on Linux. This thread accepts tenants, takes signals and logs. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "cipher.h"
#include "link.h"
#include "util.h"

#define REPORT_MS 1000
#define LATE_REPEAT_NS (60 * NS_PER_S)
#define STOP_TIMEOUT_NS (3 * NS_PER_S)

static struct hd_options options;
static struct hd_core cores[HD_CORES_MAX];

/* A socket that nobody listens on was left by a hypaced that was killed. */
static void remove_stale(const struct sockaddr_un *name)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct stat status;

	if (fd < 0)
		return;
	if (!lstat(name->sun_path, &status) && S_ISSOCK(status.st_mode) &&
	    connect(fd, (const struct sockaddr *)name, sizeof(*name)) && errno == ECONNREFUSED)
		unlink(name->sun_path);
	close(fd);
}

static int listen_on(const char *path)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (!*path || strlen(path) >= sizeof(name.sun_path))
		hd_die(HD_EXIT_USAGE, "--socket: the path must have 1 to %zu bytes",
		       sizeof(name.sun_path) - 1);
	memcpy(name.sun_path, path, strlen(path));
	remove_stale(&name);
	umask(~options.socket_mode & 0777);
	if (fd < 0 || bind(fd, (const struct sockaddr *)&name, sizeof(name)) ||
	    listen(fd, SOMAXCONN))
		hd_die(HD_EXIT_FAILED, "can't listen on %s: %s", path, strerror(errno));
	return fd;
}

static void check_link(int fd)
{
	socklen_t length = sizeof(int);
	int type = 0;

	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length);
	if (type != SOCK_SEQPACKET || fcntl(fd, F_SETFL, 0))
		hd_die(HD_EXIT_USAGE, "--link: %d is not an open SOCK_SEQPACKET socket", fd);
}

static void open_key_file(const char *path)
{
	hd_key_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (hd_key_file < 0)
		hd_die(HD_EXIT_FAILED, "can't write %s: %s", path, strerror(errno));
	hd_log("warning: writing traffic keys to %s; whoever reads it can decrypt every tunnel",
	       path);
}

static int catch_signals(void)
{
	sigset_t set;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

static void report_late_batches(void)
{
	static uint64_t told[HD_CORES_MAX], told_ns[HD_CORES_MAX];
	uint64_t now = hd_now();

	for (unsigned int i = 0; i < options.core_count; i++) {
		uint64_t late = hd_peek(cores[i].driver.late_batches);

		if (late == told[i] || (told_ns[i] && now < told_ns[i] + LATE_REPEAT_NS))
			continue;
		hd_log("core %u: late batches: %lu; the guard is now %llu us (see pacer doctor)",
		       i + 1, late, hd_peek(cores[i].driver.timing.guard_ns) / NS_PER_US);
		told[i] = late;
		told_ns[i] = now;
	}
}

/* Returns false if there was no room for the link, which then waits in the backlog. */
static bool accept_link(int listener)
{
	int fd;

	if (hd_links_count() == HD_LINKS_MAX)
		return false;
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd >= 0)
		hd_link_start(fd);
	return fd >= 0 || errno == EAGAIN;
}

static void serve(int signals, int ended, int listener)
{
	struct pollfd polled[] = { { signals, POLLIN, 0 },
				   { ended, POLLIN, 0 },
				   { listener, POLLIN, 0 } };
	bool room = true;

	while ((listener >= 0 || hd_links_count()) && !polled[0].revents) {
		polled[2].revents = 0;
		if (poll(polled, room ? 3 : 2, REPORT_MS) < 0)
			continue;
		if (polled[1].revents)
			eventfd_read(ended, &(eventfd_t){ 0 });
		room = !polled[2].revents || accept_link(listener);
		hd_links_report();
		report_late_batches();
	}
}

static void stop(int ended)
{
	uint64_t deadline = hd_now() + STOP_TIMEOUT_NS;

	hd_links_stop();
	while (hd_links_count() && hd_now() < deadline)
		if (poll(&(struct pollfd){ ended, POLLIN, 0 }, 1, 100) > 0)
			eventfd_read(ended, &(eventfd_t){ 0 });
}

int main(int argc, char **argv)
{
	int signals, ended, listener = -1;

	hd_parse_options(&options, argc, argv);
	hd_cipher = hd_choose_cipher(options.cipher);
	if (!hd_cipher)
		hd_die(HD_EXIT_USAGE, "--cipher: this build or this CPU has no '%s'; use openssl",
		       options.cipher);
	for (unsigned int i = 0; i < options.link_count; i++)
		check_link(options.links[i]);
	if (options.key_file)
		open_key_file(options.key_file);
	signals = catch_signals();
	ended = hd_links_init(&options, cores);
	if (signals < 0 || ended < 0)
		hd_die(HD_EXIT_FAILED, "can't start: %s", strerror(errno));

	for (unsigned int i = 0; i < options.core_count; i++)
		hd_core_start(&cores[i], &options, options.cpus[i]);
	if (options.priority && !cores[0].realtime)
		hd_log("warning: --priority: real-time priority was refused; going on without it");
	if (options.socket)
		listener = listen_on(options.socket);
	for (unsigned int i = 0; i < options.link_count; i++)
		hd_link_start(options.links[i]);
	if (options.ready_fd >= 0 &&
	    (write(options.ready_fd, "\n", 1) < 0 || close(options.ready_fd)))
		hd_log("--ready-fd: %s", strerror(errno));

	serve(signals, ended, listener);
	if (options.socket)
		unlink(options.socket);
	stop(ended);
	/* The cores still run, so OpenSSL's exit handler must not. */
	_exit(0);
}
