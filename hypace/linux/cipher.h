/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The engine's cipher on Linux. */
#ifndef HYPACED_CIPHER_H
#define HYPACED_CIPHER_H

#include "hypace.h"

/* OpenSSL's. The engine has no way to go on without a cipher, so a failure aborts. */
extern const struct hp_cipher hp_openssl_cipher;

/*
 * "openssl", "ipsec-mb", or NULL for the faster of those that work here. Returns NULL if the one
 * that is named does not. Call it once, before there are threads.
 */
const struct hp_cipher *hd_choose_cipher(const char *name);

#endif
