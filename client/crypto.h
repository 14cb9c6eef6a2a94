/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The engine's cipher. crypto.c also gives the handshake its primitives.h. */
#ifndef CLIENT_CRYPTO_H
#define CLIENT_CRYPTO_H

#include "hypace/core/hypace.h"

extern const struct hp_cipher client_cipher;

/* From the system. It ends the program if there are none. */
void draw_random(void *bytes, size_t length);

#endif
