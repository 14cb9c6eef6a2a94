/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What a program asks of the proxy, in HTTP or SOCKS5, and the answers. It does no I/O. Only the
 * invitation's sites can be reached, no name is resolved, and what is refused goes nowhere else.
 */
#ifndef CLIENT_REQUEST_H
#define CLIENT_REQUEST_H

#include "invitation.h"
#include "text.h"

#define REQUEST_BYTES_MAX 16384

/* Starts as zeros. */
struct request {
	bool socks;
	size_t length, taken; /* bytes past those taken are the flow's first */
	char bytes[REQUEST_BYTES_MAX + 1];
	const struct site *site;
	struct text answer; /* to be written */
};

enum verdict {
	REQUEST_UNFINISHED,
	REQUEST_ANSWERED,
	REQUEST_FOR_SITE, /* follow with request_answer() */
};

/* Call when bytes have been added. */
enum verdict request_read(struct request *request, const struct invitation *invitation);
/* `refusal` is a sentence, or NULL if the flow is open. */
void request_answer(struct request *request, const char *refusal);

#endif
