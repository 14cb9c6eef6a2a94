/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The mailbox ABI: how an engine has its tenant do the public-key work of identities. The mailbox
 * lies at the end of the region, if limits.letters is not 0.
 *
 *   header | a name for each tunnel | pigeonholes
 *
 * The engine puts letter n in pigeonhole n % limits.letters, raises `posted`, and wakes the tenant.
 * The tenant writes its reply beside the letter, and then sets `replied` to n + 1. A fixed time
 * after it posted the letter, the engine looks once, takes the reply if it is there, erases its
 * secret and raises `collected`. So how long the tenant took does not show. A tenant that finds
 * that it has replied too late erases the secret itself.
 */
#ifndef PACER_MAILBOX_H
#define PACER_MAILBOX_H

#include <pacer/control.h>

#define PACER_ENVELOPE_BYTES 56 /* what the engine adds to a message of the handshake */
#define PACER_MESSAGE_MAX (PACER_CELL_STOCK - PACER_ENVELOPE_BYTES)

/* The size of the message in a greeting of `cell` bytes. */
static inline uint32_t pacer_message_bytes(uint32_t cell)
{
	return cell < PACER_CELL_STOCK ? cell - PACER_ENVELOPE_BYTES : PACER_MESSAGE_MAX;
}

enum pacer_letter_kind {
	PACER_LETTER_CALL = 1,	 /* a client needs a hello */
	PACER_LETTER_HELLO = 2,	 /* a server has one, and needs an answer and a session */
	PACER_LETTER_ANSWER = 3, /* a client has an answer, and needs its session */
};

/*
 * A tunnel's name stands for its flows, and lasts from session to session as long as they do. The
 * server's engine draws it. A tunnel with no session has one of these two in its place.
 */
#define PACER_NAME_NONE 0
#define PACER_NAME_OFFERED 1 /* a server has answered, and waits for the client's first cell */

struct pacer_letter {
	uint32_t kind;
	uint32_t tunnel; /* call, answer */
	uint32_t spi;	 /* call, hello: on which we would receive */
	uint32_t room;	 /* call, hello: bytes of running parts that we have memory for */
	uint64_t name;	 /* call: the tunnel's; hello: a new one, should it be needed */
	uint32_t cell;	 /* hello, answer: the size of the packet */
	uint32_t reserved;
	struct pacer_address sender;	    /* hello, answer */
	uint8_t message[PACER_MESSAGE_MAX]; /* hello, answer */
};

#define PACER_REPLY_ACCEPTED 1	/* without it, the engine reads no more of the reply */
#define PACER_REPLY_CONTINUES 2 /* the session takes over the flows of the tunnel with `name` */

struct pacer_reply {
	uint32_t flags;
	uint32_t tunnel;		    /* hello: one with no peer, or else this client's */
	uint32_t shape;			    /* hello: as in struct pacer_peer */
	uint32_t timeout_ms;		    /* hello: the same */
	uint32_t spi, room;		    /* hello, answer: the peer's */
	uint64_t name;			    /* hello, answer */
	uint8_t secret[PACER_KEY_BYTES];    /* hello, answer: all that the provider ever holds */
	uint8_t message[PACER_MESSAGE_MAX]; /* call, hello: for a packet of limits.cell bytes */
};

struct pacer_pigeonhole {
	uint64_t replied;
	struct pacer_letter letter;
	struct pacer_reply reply;
};

/* Written by the engine. */
struct pacer_mailbox {
	uint64_t posted;
	uint64_t collected;
	uint64_t reserved[6];
	uint64_t names[];
};

static inline struct pacer_pigeonhole *
pacer_pigeonhole(struct pacer_mailbox *mailbox, const struct pacer_limits *limits, uint64_t number)
{
	return (struct pacer_pigeonhole *)&mailbox->names[limits->tunnels] +
	       (number & (limits->letters - 1));
}

/* In whole blocks. */
static inline size_t pacer_mailbox_size(const struct pacer_limits *limits)
{
	size_t size = sizeof(struct pacer_mailbox) + sizeof(uint64_t) * limits->tunnels +
		      sizeof(struct pacer_pigeonhole) * limits->letters;

	return limits->letters ? (size + PACER_BLOCK - 1) / PACER_BLOCK * PACER_BLOCK : 0;
}

#endif
