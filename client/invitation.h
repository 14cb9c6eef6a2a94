/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An invitation: a link, alone or amid other text. Documentation/client.md has its format. */
#ifndef CLIENT_INVITATION_H
#define CLIENT_INVITATION_H

#include "handshake/handshake.h"

#define INVITATION_BYTES_MAX (1 << 20) /* of the text around it too */
#define SITES_MAX 256
#define HOST_BYTES 256

struct site {
	char host[HOST_BYTES]; /* lower case, and safe in HTML, JSON and JavaScript */
	uint16_t port;
	uint8_t service;
};

struct invitation {
	char *link;
	char host[HOST_BYTES];
	uint16_t port, tcp_port; /* the second may be 0 */
	uint32_t cell;
	uint64_t expires; /* seconds from 1970, or 0 */
	bool has_identity, has_secret;
	uint8_t server[HS_KEY], identity[HS_KEY], preshared[HS_KEY];
	unsigned int site_count;
	struct site sites[SITES_MAX];
};

/* These return NULL, or a sentence that says what the user should do. */
const char *invitation_read(struct invitation *invitation, const char *text, size_t length);
const char *invitation_expired(const struct invitation *invitation);

/* A site that starts with *. stands for each name with one label in the place of the star. */
const struct site *invitation_find(const struct invitation *invitation, const char *host,
				   uint16_t port);

/* Copies a host's name or number in one spelling, if it is one. */
bool take_host(char *host, const char *text, size_t length);
/* Splits HOST[:PORT] or [HOST][:PORT]. `port` is left alone if there is none. */
bool split_address(const char *text, size_t length, char *host, uint16_t *port);

#endif
