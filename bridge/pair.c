// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "pair.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#define DATAGRAMS_AT_ONCE 64
/* What waits in the kernel can't be dropped, and delays all that follows. */
#define UNSENT_BYTES (64 << 10)
#define UDP_BUFFER (1 << 20)

int epoll;
uint64_t datagrams_dropped;

static bool watch(struct pair_side *side, int operation, uint32_t events)
{
	return !epoll_ctl(epoll, operation, side->fd,
			  &(struct epoll_event){ .events = events, .data.ptr = side });
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static void close_sockets(int tcp, int udp, bool shared)
{
	if (tcp >= 0)
		close(tcp);
	if (udp >= 0 && !shared)
		close(udp);
}

struct pair *pair_open(enum frames_kind kind, int tcp, int udp, const struct pacer_address *sender)
{
	/* Its buffers take memory only as they fill, and give it back. */
	struct pair *pair = mmap(NULL, sizeof(*pair), PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pair == MAP_FAILED) {
		close_sockets(tcp, udp, sender);
		return NULL;
	}
	pair->tcp = (struct pair_side){ pair, tcp };
	pair->udp = (struct pair_side){ pair, udp };
	if (sender)
		pair->sender = *sender;
	frames_start(&pair->frames, kind, sender);
	set_option(tcp, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(tcp, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_BYTES);
	set_option(udp, SOL_SOCKET, SO_RCVBUF, UDP_BUFFER);
	if (watch(&pair->tcp, EPOLL_CTL_ADD, EPOLLIN) &&
	    (sender || watch(&pair->udp, EPOLL_CTL_ADD, EPOLLIN)))
		return pair;
	pair_close(pair);
	return NULL;
}

void pair_close(struct pair *pair)
{
	hp_unlink(&pair->link);
	close_sockets(pair->tcp.fd, pair->udp.fd, pair->sender.port);
	munmap(pair, sizeof(*pair));
}

static void write_stream(struct pair *pair)
{
	uint8_t *bytes;
	size_t length = frames_output(&pair->frames, &bytes);
	ssize_t written = length ? send(pair->tcp.fd, bytes, length, MSG_NOSIGNAL) : 0;
	bool stuck;

	if (written > 0)
		frames_written(&pair->frames, written);
	pair->ended |= written < 0 && errno != EAGAIN;
	stuck = frames_output(&pair->frames, &bytes);
	if (stuck != pair->stuck)
		watch(&pair->tcp, EPOLL_CTL_MOD, EPOLLIN | (stuck ? EPOLLOUT : 0));
	pair->stuck = stuck;
}

static void read_stream(struct pair *pair)
{
	union gp_sockaddr name;
	int name_length = pair->sender.port ? gp_to_sockaddr(&pair->sender, &name) : 0;
	uint8_t *bytes;
	size_t room = frames_room(&pair->frames, &bytes);
	ssize_t length = recv(pair->tcp.fd, bytes, room, 0);

	if (length <= 0) {
		pair->ended |= !length || errno != EAGAIN;
		return;
	}
	frames_read(&pair->frames, length);
	while ((length = frames_take(&pair->frames, &bytes)) >= 0)
		datagrams_dropped += sendto(pair->udp.fd, bytes, length, 0,
					    name_length ? &name.any : NULL, name_length) < 0;
	pair->ended |= length == FRAMES_BAD;
}

static void put(struct pair *pair, const uint8_t *datagram, size_t length)
{
	if (length >= 4 && hp_get32(datagram)) {
		pair->answered = true;
		pair->silence = 0;
	}
	if (frames_put(&pair->frames, datagram, length))
		return;
	write_stream(pair);
	datagrams_dropped += !frames_put(&pair->frames, datagram, length);
}

void pair_carry(struct pair *pair, const uint8_t *datagram, size_t length)
{
	put(pair, datagram, length);
	write_stream(pair);
}

/* A batch that came together leaves in one write. */
static void read_datagrams(struct pair *pair)
{
	static uint8_t datagram[FRAMES_DATAGRAM_MAX];
	ssize_t length;

	for (int i = 0; i < DATAGRAMS_AT_ONCE &&
			(length = recv(pair->udp.fd, datagram, sizeof(datagram), 0)) >= 0;
	     i++)
		put(pair, datagram, length);
}

void pair_ready(struct pair_side *side, uint32_t events)
{
	struct pair *pair = side->pair;

	if (side == &pair->udp)
		read_datagrams(pair);
	else if (events & ~EPOLLOUT)
		read_stream(pair);
	write_stream(pair);
}
