/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* UDP sockets, and the translation between their addresses and the engine's. */
#ifndef HYPACED_UDP_H
#define HYPACED_UDP_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "hypace.h"

#define HD_TRAIN_BYTES 65507 /* the largest UDP payload over IPv4 */
#define HD_TRAIN_CELLS 64    /* the most that every kernel with GSO takes */

union hd_sockaddr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Room for a local address, a segment size and a timestamp. */
struct hd_control {
	_Alignas(struct cmsghdr)
		uint8_t bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) + CMSG_SPACE(sizeof(int)) +
			      CMSG_SPACE(sizeof(struct timespec))];
};

struct hd_socket {
	int fd;
	int family;
	bool gso, gro;
	struct pacer_address address; /* with the port that was taken */
};

/* Returns 0 or an errno. The address :: takes IPv4 too, and only that where IPv6 is off. */
int hd_socket_open(struct hd_socket *sock, const struct pacer_address *address);

/* Fills in the name and the control data of a message. `segment` is 0 for a single packet. */
void hd_address_message(const struct hd_socket *sock, struct msghdr *message,
			const struct hp_path *path, uint16_t segment);

struct hd_arrival {
	struct hp_path path;
	uint64_t time_ns; /* the kernel's stamp, on the wall clock */
	uint32_t segment; /* the size of each packet of a train but the last, or 0 */
};

/* Leaves the path's endpoint 0. */
void hd_parse_message(struct msghdr *message, struct hd_arrival *arrival);

#endif
