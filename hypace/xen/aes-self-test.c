// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "aes.h"

#define TEXT_BYTES 60
#define AAD_BYTES 20
#define LONG_BYTES 1499

/* FIPS 197, appendix C.3. */
static bool test_block(void)
{
	static const uint8_t expected[] =
		"\x8e\xa2\xb7\xca\x51\x67\x45\xbf\xea\xfc\x49\x90\x4b\x49\x60\x89";
	uint8_t secret[AES_KEY_BYTES], block[AES_BLOCK_BYTES];
	struct aes_key key;

	for (size_t i = 0; i < sizeof(secret); i++)
		secret[i] = i;
	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = 0x11 * i;
	aes_set_key(&key, secret);
	aes_encrypt_block(&key, block, block);
	return !__builtin_memcmp(block, expected, sizeof(block));
}

/* Test case 16 of McGrew and Viega's GCM specification. */
static const uint8_t gcm_secret[] =
	"\xfe\xff\xe9\x92\x86\x65\x73\x1c\x6d\x6a\x8f\x94\x67\x30\x83\x08"
	"\xfe\xff\xe9\x92\x86\x65\x73\x1c\x6d\x6a\x8f\x94\x67\x30\x83\x08";
static const uint8_t nonce[] = "\xca\xfe\xba\xbe\xfa\xce\xdb\xad\xde\xca\xf8\x88";
static const uint8_t aad[] =
	"\xfe\xed\xfa\xce\xde\xad\xbe\xef\xfe\xed\xfa\xce\xde\xad\xbe\xef\xab\xad\xda\xd2";
static const uint8_t plain[] =
	"\xd9\x31\x32\x25\xf8\x84\x06\xe5\xa5\x59\x09\xc5\xaf\xf5\x26\x9a\x86\xa7\xa9\x53"
	"\x15\x34\xf7\xda\x2e\x4c\x30\x3d\x8a\x31\x8a\x72\x1c\x3c\x0c\x95\x95\x68\x09\x53"
	"\x2f\xcf\x0e\x24\x49\xa6\xb5\x25\xb1\x6a\xed\xf5\xaa\x0d\xe6\x57\xba\x63\x7b\x39";
static const uint8_t sealed[] =
	"\x52\x2d\xc1\xf0\x99\x56\x7d\x07\xf4\x7f\x37\xa3\x2a\x84\x42\x7d\x64\x3a\x8c\xdc"
	"\xbf\xe5\xc0\xc9\x75\x98\xa2\xbd\x25\x55\xd1\xaa\x8c\xb0\x8e\x48\x59\x0d\xbb\x3d"
	"\xa7\xb0\x8b\x10\x56\x82\x88\x38\xc5\xf6\x1e\x63\x93\xba\x7a\x0a\xbc\xc9\xf6\x62"
	"\x76\xfc\x6e\xce\x0f\x4e\x17\x68\xcd\xdf\x88\x53\xbb\x2d\x55\x1b";

static bool test_gcm(const struct gcm_key *key)
{
	uint8_t text[TEXT_BYTES + GCM_TAG_BYTES];

	gcm_seal(key, nonce, aad, AAD_BYTES, plain, TEXT_BYTES, text);
	if (__builtin_memcmp(text, sealed, sizeof(text)))
		return false;
	text[sizeof(text) - 1] ^= 1;
	return !gcm_open(key, nonce, aad, AAD_BYTES, text, TEXT_BYTES, text) &&
	       gcm_open(key, nonce, aad, AAD_BYTES, sealed, TEXT_BYTES, text) &&
	       !__builtin_memcmp(text, plain, TEXT_BYTES);
}

/* Cells take the assembly's wide loops, which 60 bytes never reach. The tag is libcrypto's. */
static bool test_long_gcm(const struct gcm_key *key)
{
	static const uint8_t tag[] =
		"\xc8\xb5\x28\x77\xa1\xf2\x3c\xf6\xa6\x8c\x98\x12\x14\x34\x1c\x0f";
	uint8_t text[LONG_BYTES + GCM_TAG_BYTES] = { 0 };

	gcm_seal(key, nonce, aad, AAD_BYTES, text, LONG_BYTES, text);
	return !__builtin_memcmp(text + LONG_BYTES, tag, GCM_TAG_BYTES);
}

bool aes_self_test(void)
{
	struct gcm_key key;

	gcm_set_key(&key, gcm_secret);
	return test_block() && test_gcm(&key) && test_long_gcm(&key);
}
