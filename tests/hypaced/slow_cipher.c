// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Preloaded: while the file $SLOW_WHILE exists, each AES block takes 100 us more. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

void *EVP_CIPHER_CTX_new(void)
{
	void *(*real)(void) = dlsym(RTLD_NEXT, "EVP_CIPHER_CTX_new");

	if (!access(getenv("SLOW_WHILE"), F_OK))
		usleep(100);
	return real();
}
