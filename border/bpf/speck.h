/* Speck64/128 and Speck128/128 (Beaulieu et al., "The SIMON and SPECK Families of Lightweight
 * Block Ciphers", 2013). They use no tables, so their time depends on no secret. The controller
 * expands the keys. A block's upper word is the paper's x. The keys are volatile, or the compiler
 * would copy them to the small stack ahead of a loop.
 */
#ifndef BORDER_SPECK_H
#define BORDER_SPECK_H

#include "abi.h"

#define ROL(word, n) ((word) << (n) | (word) >> (sizeof(word) * 8 - (n)))
#define ROR(word, n) ((word) >> (n) | (word) << (sizeof(word) * 8 - (n)))

static __always_inline __u64 speck64_encrypt(const volatile __u32 *round_keys, __u64 block)
{
	__u32 x = block >> 32, y = block;

#pragma unroll
	for (int i = 0; i < SPECK64_ROUNDS; i++) {
		x = (ROR(x, 8) + y) ^ round_keys[i];
		y = ROL(y, 3) ^ x;
	}
	return (__u64)x << 32 | y;
}

static __always_inline __u64 speck64_decrypt(const volatile __u32 *round_keys, __u64 block)
{
	__u32 x = block >> 32, y = block;

#pragma unroll
	for (int i = SPECK64_ROUNDS - 1; i >= 0; i--) {
		y ^= x;
		y = ROR(y, 3);
		x = (x ^ round_keys[i]) - y;
		x = ROL(x, 8);
	}
	return (__u64)x << 32 | y;
}

static __always_inline void speck128_encrypt(const volatile __u64 *round_keys, __u64 block[2])
{
	__u64 x = block[0], y = block[1];

#pragma unroll
	for (int i = 0; i < SPECK128_ROUNDS; i++) {
		x = (ROR(x, 8) + y) ^ round_keys[i];
		y = ROL(y, 3) ^ x;
	}
	block[0] = x;
	block[1] = y;
}

#endif
