/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Preloaded, it appends to the file $TATTLE each secret that a handshake gets from OpenSSL: a
 * letter for its kind, and 32 bytes. It makes no copy in memory.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int tell(int result, char kind, unsigned char *secret)
{
	int fd = open(getenv("TATTLE"), O_WRONLY | O_APPEND | O_CREAT, 0600);

	if (writev(fd, (struct iovec[]){ { &kind, 1 }, { secret, 32 } }, 2) != 33)
		abort();
	close(fd);
	return result;
}

int RAND_priv_bytes(unsigned char *out, int length)
{
	return tell(REAL(RAND_priv_bytes)(out, length), 'e', out);
}

int EVP_PKEY_derive(EVP_PKEY_CTX *context, unsigned char *out, size_t *length)
{
	return tell(REAL(EVP_PKEY_derive)(context, out, length), 'd', out);
}

/* Chaining keys, Noise's keys and the session's secret. */
int EVP_MAC_final(EVP_MAC_CTX *context, unsigned char *out, size_t *length, size_t room)
{
	return tell(REAL(EVP_MAC_final)(context, out, length, room), 'k', out);
}
