// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The forwarder behind path.py: carries IP packets between the TUN devices `wire` and `far`, as a
 * wide-area path would. Settings and counters live in a file that both programs map. It prints a
 * line once the devices exist, and ends when its standard input does.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#define READS_AT_ONCE 64
#define HELD_BYTES_MAX (256 << 20)

/* One direction, as path.py's Direction describes it. */
struct shared {
	double delay, rate, queue, loss, jitter, reorder, reorder_delay;
	uint64_t max_size, blocked_port;
	uint64_t offered, offered_bytes, delivered, delivered_bytes, lost, overflowed, filtered;
};

struct packet {
	STAILQ_ENTRY(packet) next;
	double due;
	size_t size;
	uint8_t bytes[];
};

STAILQ_HEAD(line, packet);

struct direction {
	volatile struct shared *shared;
	int from, to;
	unsigned short random[3];
	double link_free_at, last_due;
	size_t held_bytes;
	struct line in_order, overtaken;
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int open_tun(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request))
		err(1, "/dev/net/tun");
	return fd;
}

static bool uses_port(const uint8_t *ip, size_t size, uint64_t port)
{
	bool v6 = ip[0] >> 4 == 6;
	size_t header = v6 ? 40 : (ip[0] & 15) * 4u;
	uint8_t protocol = ip[v6 ? 6 : 9];
	uint16_t ports[2];

	if (size < header + sizeof(ports) || (protocol != IPPROTO_UDP && protocol != IPPROTO_TCP))
		return false;
	memcpy(ports, ip + header, sizeof(ports));
	return ntohs(ports[0]) == port || ntohs(ports[1]) == port;
}

/* A packet meets the filters, then random loss, then the bottleneck's queue, then the distance. */
static void admit(struct direction *way, const uint8_t *bytes, size_t size)
{
	volatile struct shared *path = way->shared;
	double time = now(), rate = path->rate, due;
	struct packet *packet;

	path->offered++;
	path->offered_bytes += size;
	if ((path->max_size && size > path->max_size) ||
	    (path->blocked_port && uses_port(bytes, size, path->blocked_port))) {
		path->filtered++;
		return;
	}
	if (erand48(way->random) < path->loss) {
		path->lost++;
		return;
	}
	if ((rate > 0 && way->link_free_at - time > path->queue) ||
	    way->held_bytes > HELD_BYTES_MAX) {
		path->overflowed++;
		return;
	}
	way->link_free_at =
		rate > 0 ? MAX(way->link_free_at, time) + 8.0 * (double)size / rate : time;
	due = way->link_free_at + path->delay + erand48(way->random) * path->jitter;
	way->last_due = MAX(way->last_due, due);

	packet = malloc(sizeof(*packet) + size);
	if (!packet)
		err(1, "malloc");
	packet->due = way->last_due;
	packet->size = size;
	memcpy(packet->bytes, bytes, size);
	way->held_bytes += size;
	if (erand48(way->random) < path->reorder) {
		packet->due += path->reorder_delay;
		STAILQ_INSERT_TAIL(&way->overtaken, packet, next);
	} else {
		STAILQ_INSERT_TAIL(&way->in_order, packet, next);
	}
}

static void take(struct direction *way)
{
	static uint8_t bytes[1 << 16];
	ssize_t size;

	for (int i = 0; i < READS_AT_ONCE && (size = read(way->from, bytes, sizeof(bytes))) > 0;
	     i++)
		admit(way, bytes, size);
}

static double next_due(const struct line *line)
{
	return STAILQ_EMPTY(line) ? 1e18 : STAILQ_FIRST(line)->due;
}

/* Delivers what is due at `time`, and returns when more will be. */
static double deliver(struct direction *way, double time)
{
	for (;;) {
		bool overtaken = next_due(&way->overtaken) < next_due(&way->in_order);
		struct line *line = overtaken ? &way->overtaken : &way->in_order;
		struct packet *packet = STAILQ_FIRST(line);

		if (!packet || packet->due > time)
			return next_due(line);
		STAILQ_REMOVE_HEAD(line, next);
		way->held_bytes -= packet->size;
		if (write(way->to, packet->bytes, packet->size) > 0) {
			way->shared->delivered++;
			way->shared->delivered_bytes += packet->size;
		}
		free(packet);
	}
}

int main(int argc, char **argv)
{
	struct pollfd fds[3] = { [2] = { .fd = STDIN_FILENO, .events = POLLIN } };
	struct direction ways[2];
	struct shared *shared;
	int file;

	if (argc != 3)
		errx(2, "usage: path-forwarder SHARED_FD SEED");
	file = (int)strtol(argv[1], NULL, 10);
	shared = mmap(NULL, 2 * sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (shared == MAP_FAILED || lseek(file, 0, SEEK_END) != 2 * sizeof(*shared))
		errx(2, "the shared file is not two directions long");
	fds[0] = (struct pollfd){ .fd = open_tun("wire"), .events = POLLIN };
	fds[1] = (struct pollfd){ .fd = open_tun("far"), .events = POLLIN };
	for (int i = 0; i < 2; i++) {
		ways[i] = (struct direction){ .shared = &shared[i],
					      .from = fds[i].fd,
					      .to = fds[!i].fd,
					      .random = { 0x330e, strtol(argv[2], NULL, 10), i } };
		STAILQ_INIT(&ways[i].in_order);
		STAILQ_INIT(&ways[i].overtaken);
	}
	puts("ready");
	fflush(stdout);

	while (!fds[2].revents && !((fds[0].revents | fds[1].revents) & POLLERR)) {
		double time = now(), next = time + 0.5;

		for (int i = 0; i < 2; i++) {
			double due;

			if (fds[i].revents)
				take(&ways[i]);
			due = deliver(&ways[i], now());
			next = MIN(next, due);
		}
		time = next - now();
		ppoll(fds, 3, &(struct timespec){ .tv_nsec = (long)(MAX(time, 0) * 1e9) }, NULL);
	}
	return 0;
}
