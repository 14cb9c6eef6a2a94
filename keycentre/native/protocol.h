/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Version 1 of what passes between the PKCS#11 module, the key stores and the node's agent. All
 * are on one host, so numbers are in its byte order. Sockets are Unix SOCK_SEQPACKET.
 */
#ifndef KEYCENTRE_PROTOCOL_H
#define KEYCENTRE_PROTOCOL_H

#include <p11-kit/pkcs11.h>
#include <stdint.h>

#define KS_VERSION 1
#define KS_ID_BYTES 16
#define KS_INPUT_MAX 96
#define KS_SIGNATURE_MAX 512
#define KS_KEY_MAX 4096

/*
 * The agent lists the token's objects in this file. After the title come attributes: a CK_ULONG
 * type, a CK_ULONG length and the value. CKA_CLASS begins an object, and CKA_ID follows it.
 * Nothing in it is secret.
 */
#define KS_OBJECTS "objects"
#define KS_OBJECTS_TITLE "pacer-objects-1\n"
#define KS_CKA_SOCKET (CKA_VENDOR_DEFINED | 1) /* the file name of the key's store */
#define KS_CKA_SIGNATURE_BYTES (CKA_VENDOR_DEFINED | 2)
#define KS_CKA_SUPERSEDED (CKA_VENDOR_DEFINED | 3) /* if present, found only by its CKA_ID */

/* From the module to a store. */
struct ks_request {
	uint32_t version;
	uint32_t mechanism; /* CKM_ECDSA, CKM_RSA_PKCS or CKM_RSA_PKCS_PSS */
	uint32_t length;    /* of the input; under PSS it tells the hash, and is the salt's too */
	uint8_t id[KS_ID_BYTES];
	uint8_t input[KS_INPUT_MAX];
};

/* The datagram ends where the signature does. */
struct ks_reply {
	uint32_t status; /* a CK_RV */
	uint8_t signature[KS_SIGNATURE_MAX];
};

enum ks_operation {
	KS_LOAD = 1,
	KS_LEASE, /* move a key's deadline; one in the past erases the key */
	KS_START, /* begin to accept clients */
};

/* From the agent to the process store, which answers with a uint32_t CK_RV. */
struct ks_command {
	uint32_t operation;
	uint32_t reserved;
	uint64_t deadline; /* CLOCK_BOOTTIME, in nanoseconds */
	uint8_t id[KS_ID_BYTES];
	/* Only for KS_LOAD: PKCS#8 under AES-256-GCM. The datagram ends with the tag. */
	uint8_t key[32];
	uint8_t nonce[12];
	uint8_t sealed[KS_KEY_MAX];
};

#endif
