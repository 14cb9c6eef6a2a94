/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What does the process store's arithmetic: OpenSSL, or a PKCS#11 token. */
#ifndef KEYCENTRE_STORE_H
#define KEYCENTRE_STORE_H

#include <openssl/evp.h>

#include "protocol.h"

union ks_key {
	EVP_PKEY *pkey;
	CK_OBJECT_HANDLE object;
};

/* sign() and leave() run in the clients' threads, and the rest in the main one. */
struct ks_signer {
	/* Takes its own reference or copy. */
	CK_RV (*load)(EVP_PKEY *pkey, union ks_key *key);
	void (*erase)(union ks_key key);
	/* `length` comes in as the room for the signature. */
	CK_RV(*sign)
	(union ks_key key, struct ks_request *request, uint8_t *signature, size_t *length);
	/* A client's thread is about to end. */
	void (*leave)(void);
};

/* Both exit with a message if they fail. `provider` may be NULL. */
const struct ks_signer *ks_openssl(const char *provider);
const struct ks_signer *ks_token(const char *module, const char *label, const char *pin_file);

#endif
