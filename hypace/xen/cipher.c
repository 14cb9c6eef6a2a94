// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The engine's cipher and seed. Only the reserved CPU runs the cipher. No vCPU ever runs there, so
 * its SSE registers hold no guest's state to save, and no guest can find a key in them.
 */
#include <xen/init.h>
#include <xen/smp.h>
#include <asm/processor.h>

#include "aes.h"
#include "host.h"

#define RDRAND_TRIES 10

void hypace_wipe(void *secret, size_t bytes)
{
	memset(secret, 0, bytes);
	asm volatile("" : : "r"(secret) : "memory");
}

static void cf_check encrypt_block(const uint8_t *secret, const uint8_t *in, uint8_t *out)
{
	struct aes_key key;

	aes_set_key(&key, secret);
	aes_encrypt_block(&key, in, out);
	hypace_wipe(&key, sizeof(key));
}

static void cf_check set_key(void *context, const uint8_t *secret)
{
	gcm_set_key(context, secret);
}

static void cf_check clear_key(void *context)
{
	hypace_wipe(context, sizeof(struct gcm_key));
}

static void cf_check seal_cell(void *context, const uint8_t *nonce, const uint8_t *aad,
			       uint8_t *data, size_t length)
{
	gcm_seal(context, nonce, aad, HP_AAD_BYTES, data, length, data);
}

static bool cf_check open_cell(void *context, const uint8_t *nonce, const uint8_t *aad,
			       uint8_t *data, size_t length)
{
	return gcm_open(context, nonce, aad, HP_AAD_BYTES, data, length, data);
}

const struct hp_cipher hypace_cipher = {
	.context_size = sizeof(struct gcm_key),
	.block = encrypt_block,
	.set_key = set_key,
	.clear = clear_key,
	.seal = seal_cell,
	.open = open_cell,
};

bool hypace_random(uint8_t *seed, size_t bytes)
{
	uint64_t word = 0, previous = 0;

	for (size_t i = 0; i < bytes; i += sizeof(word), previous = word) {
		bool valid = false;

		for (int try = 0; !valid && try < RDRAND_TRIES; try++)
			asm volatile("rdrand %0; setc %1" : "=r"(word), "=qm"(valid));
		/* Some CPUs report success while they return one value for ever. */
		if (!valid || word == previous)
			return false;
		memcpy(seed + i, &word, min(bytes - i, sizeof(word)));
	}
	return true;
}

static void __init cf_check self_test(void *passed)
{
	clts(); /* For good: only a switch of vCPUs would set it again. */
	*(bool *)passed = aes_self_test();
}

const char *__init hypace_cipher_check(unsigned int cpu)
{
	uint8_t seed[PACER_KEY_BYTES];
	bool passed = false;

	if (!cpu_has_aesni || !cpu_has_pclmulqdq || !boot_cpu_has(X86_FEATURE_SSSE3))
		return "the CPU lacks AES-NI or PCLMULQDQ";
	if (!cpu_has_rdrand || !hypace_random(seed, sizeof(seed)))
		return "the CPU lacks a working RDRAND";
	on_selected_cpus(cpumask_of(cpu), self_test, &passed, 1);
	return passed ? NULL : "AES-GCM failed its known-answer tests";
}
