// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "shield.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "clock.h"
#include "util.h"

#define HASH_BITS 13
#define LEVEL_MAX 16
/* Peers are remembered for one or two of these, which is several keep-alives. */
#define PERIOD_NS (30 * NS_PER_S)
#define PASS UINT32_MAX

_Static_assert(32 * HD_SHIELD_WORDS == 1 << HASH_BITS, "a bit for each hash");

bool hd_shield_init(struct hd_shield *shield)
{
	*shield = (struct hd_shield){ .ticked_ns = hd_now() };
	if (getentropy(shield->keys, sizeof(shield->keys)))
		return false;
	shield->keys[0] |= 1;
	shield->keys[1] |= 1;
	return true;
}

/* Of the port, and the last four bytes of an address of either family. */
void hd_shield_note(struct hd_shield *shield, const struct pacer_address *peer)
{
	uint32_t ip, hash, *word;

	memcpy(&ip, peer->ip + sizeof(peer->ip) - sizeof(ip), sizeof(ip));
	hash = (ntohl(ip) * shield->keys[0] + peer->port) * shield->keys[1] >> (32 - HASH_BITS);
	word = &shield->sent_to[hash / 32];
	if (!(hd_peek(*word) & 1u << hash % 32))
		__atomic_fetch_or(word, 1u << hash % 32, __ATOMIC_RELAXED);
}

static void attach_filter(const struct hd_shield *shield, int fd)
{
	/* Leaves the hash's word in A, and its bit in X. Offset 0 is the UDP header. */
	const struct sock_filter head[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, SKF_NET_OFF),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 0x60, 2, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_NET_OFF + 12),
		BPF_STMT(BPF_JMP | BPF_JA, 1),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_NET_OFF + 20),
		BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, shield->keys[0]),
		BPF_STMT(BPF_MISC | BPF_TAX, 0),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 0),
		BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
		BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, shield->keys[1]),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 32 - HASH_BITS),
		BPF_STMT(BPF_ST, 0),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 31),
		BPF_STMT(BPF_MISC | BPF_TAX, 0),
		BPF_STMT(BPF_LD | BPF_MEM, 0),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 5),
	};
	/* A word that has peers enters at the second of these, with its bits in A. */
	const struct sock_filter tail[] = {
		BPF_STMT(BPF_LD | BPF_IMM, 0),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_X, 0),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 1, 2, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_RANDOM),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, (1u << shield->level) - 1, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, PASS),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_filter code[hd_count(head) + 3ul * HD_SHIELD_WORDS + hd_count(tail)];
	struct sock_fprog program = { .len = hd_count(head), .filter = code };

	memcpy(code, head, sizeof(head));
	for (uint32_t word = 0; word < HD_SHIELD_WORDS; word++) {
		uint32_t bits = shield->known[0][word] | shield->known[1][word];

		if (!bits)
			continue;
		code[program.len++] = (struct sock_filter){ BPF_JMP | BPF_JEQ | BPF_K, 0, 2, word };
		code[program.len++] = (struct sock_filter){ BPF_LD | BPF_IMM, 0, 0, bits };
		code[program.len++] = (struct sock_filter){ BPF_JMP | BPF_JA, 0, 0, 0 };
	}
	for (unsigned int jump = hd_count(head) + 2; jump < program.len; jump += 3)
		code[jump].k = program.len - jump;
	memcpy(code + program.len, tail, sizeof(tail));
	program.len += hd_count(tail);
	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

static void remember_peers(struct hd_shield *shield, uint64_t now)
{
	if (now >= shield->aged_ns + PERIOD_NS) {
		memcpy(shield->known[1], shield->known[0], sizeof(shield->known[0]));
		memset(shield->known[0], 0, sizeof(shield->known[0]));
		shield->aged_ns = now;
	}
	for (int i = 0; i < HD_SHIELD_WORDS; i++)
		shield->known[0][i] |=
			__atomic_exchange_n(&shield->sent_to[i], 0, __ATOMIC_RELAXED);
}

void hd_shield_tick(struct hd_shield *shield, int fd, uint64_t bearable)
{
	uint64_t now = hd_now(), junk = hd_peek(shield->junk), rate;
	unsigned int before = shield->level;

	if (now - shield->ticked_ns < HD_SHIELD_TICK_US * NS_PER_US / 2)
		return;
	rate = (junk - shield->junk_seen) * NS_PER_S / (now - shield->ticked_ns);
	shield->junk_seen = junk;
	shield->ticked_ns = now;
	remember_peers(shield, now);

	/* The budget hides how large a flood is, so close quickly, and open slowly. */
	if (rate > bearable)
		shield->level = hd_min(shield->level + 3, LEVEL_MAX);
	else if (shield->level && rate < bearable / 4)
		shield->level--;
	if (shield->level)
		attach_filter(shield, fd);
	else if (before)
		setsockopt(fd, SOL_SOCKET, SO_DETACH_FILTER, &(int){ 0 }, sizeof(int));
}
