/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The two constructions that the engine makes from its host's AES. */
#ifndef HP_KEYS_H
#define HP_KEYS_H

#include "../hypace.h"

#define HP_LABEL_MAX 32
#define HP_CONTEXT_MAX 144

void hp_cmac(const struct hp_cipher *cipher, const uint8_t *key, const uint8_t *message,
	     size_t length, uint8_t *mac);
void hp_derive(const struct hp_cipher *cipher, const uint8_t *key, const char *label,
	       const uint8_t *context, size_t context_length, uint8_t *out, size_t length);

#endif
