/* Hides a client's address and port in an IPv6 address and port, and finds them again.
 *
 *   block   = client's number | client's port | padding | check          (64 bits)
 *   tag     = Speck128(the block with a check of 0, server's address and port)
 *   address = prefix | tag | version:2 | Speck64(block):62
 *   port    = 1:1 | Speck64(block):2 | tag:13
 *
 * The check is more bits of the tag. The port's top bit is set, since servers and firewalls
 * refuse some low ones.
 */
#ifndef BORDER_SOURCE_H
#define BORDER_SOURCE_H

#include "servers.h"
#include "speck.h"

#define GOLDEN 0x9e3779b97f4a7c15ULL
#define LOW(value, bits) ((value) & ((1ULL << (bits)) - 1))

/* A packet's two ends, as they are inside. */
struct ends {
	__be32 client, server;
	__be16 client_port, server_port;
};

/* What stands for the client outside. */
struct source {
	__be32 address[4];
	__be16 port;
};

static __always_inline __u64 half(const __be32 *words)
{
	return (__u64)bpf_ntohl(words[0]) << 32 | bpf_ntohl(words[1]);
}

static __always_inline bool in_prefix(const __be32 address[4])
{
	return !((half(address) ^ settings.prefix) >> settings.room_bits);
}

/* Returns -1 for an address that is no client's. */
static __always_inline long number_of(__be32 client)
{
	for (int i = 0; i < BORDER_NETWORKS && i < settings.networks; i++) {
		__u32 offset = bpf_ntohl(client) - settings.clients[i].first;

		if (offset < settings.clients[i].size)
			return settings.clients[i].number + offset;
	}
	return -1;
}

/* Returns 0 for a number that is no client's. */
static __always_inline __be32 client_of(__u32 number)
{
	for (int i = 0; i < BORDER_NETWORKS && i < settings.networks; i++) {
		__u32 offset = number - settings.clients[i].number;

		if (offset < settings.clients[i].size)
			return bpf_htonl(settings.clients[i].first + offset);
	}
	return 0;
}

static __always_inline __u64 server_word(const struct ends *ends)
{
	return (__u64)bpf_ntohl(ends->server) << 16 | bpf_ntohs(ends->server_port);
}

/* Returns the tag's bits that go outside the block, with those of the check below them. */
static __always_inline __u64 tag_of(const struct border_key *key, __u64 fields, __u64 server)
{
	__u64 block[2] = { fields << settings.check_bits, server };

	speck128_encrypt(key->tag, block);
	return LOW(block[0], settings.room_bits + PORT_TAG_BITS + settings.check_bits);
}

/* The cipher makes any two paddings look unrelated, so they need only differ. Counting sees to
 * that, where random ones would repeat by the birthday bound. Sockets share counts by a secret
 * hash, so that CPUs seldom contend and a client can't choose whose count it advances.
 */
static __always_inline __u64 fresh_padding(__u64 socket)
{
	__u64 *sequence = entry(&sequences, socket * (settings.salt | 1) >> (64 - SEQUENCE_BITS));

	return (settings.salt >> 1) + (sequence ? __sync_fetch_and_add(sequence, 1) : 0);
}

/* All borders compute the same, and another for each server. */
static __always_inline __u64 held_padding(__u64 server, __u64 age_ns, __u64 hold_ns)
{
	return (server * GOLDEN >> 32) + age_ns / hold_ns;
}

/* Returns COUNT_hidden, or why not. */
static __always_inline enum border_counter
hide(const struct ends *ends, const struct border_server *server, struct source *source)
{
	__u64 now = bpf_ktime_get_coarse_ns(), age = 0, fields, padding, tag, block, upper, lower;
	long number = number_of(ends->client);
	const struct border_key *key = NULL;
	__u64 version;

	if (number < 0)
		return COUNT_strangers;
	if (!half(server->address))
		return COUNT_no_address;
	for (version = 0; version < BORDER_VERSIONS; version++) {
		key = entry(&keys, version);
		if (!key)
			return COUNT_no_key;
		age = now - key->from_ns;
		if (key->live && age < settings.rotation_ns)
			break;
	}
	if (version == BORDER_VERSIONS)
		return COUNT_no_key;

	fields = (__u64)number << 16 | bpf_ntohs(ends->client_port);
	padding = server->hold_ns ? held_padding(server_word(ends), age, server->hold_ns)
				  : fresh_padding(fields);
	fields = fields << settings.padding_bits | LOW(padding, settings.padding_bits);
	tag = tag_of(key, fields, server_word(ends));
	block = fields << settings.check_bits | LOW(tag, settings.check_bits);
	block = speck64_encrypt(key->cipher, block);
	tag >>= settings.check_bits;

	upper = settings.prefix | tag >> PORT_TAG_BITS;
	lower = version << 62 | block >> 2;
	source->address[0] = bpf_htonl(upper >> 32);
	source->address[1] = bpf_htonl(upper);
	source->address[2] = bpf_htonl(lower >> 32);
	source->address[3] = bpf_htonl(lower);
	source->port = bpf_htons(0x8000 | LOW(block, 2) << PORT_TAG_BITS | LOW(tag, PORT_TAG_BITS));
	return COUNT_hidden;
}

/* Completes `ends`, of which only the server's port is given. False unless a border made this
 * source for this server, under the last key, the present one or the next.
 */
static __always_inline bool reveal(const struct source *source, const __be32 server[4],
				   struct ends *ends)
{
	__u64 lower = half(source->address + 2), port = bpf_ntohs(source->port);
	const struct border_key *key = entry(&keys, lower >> 62);
	struct border_aliases room;
	const struct border_aliases *known = find_aliases(server, &room);
	__u64 block, fields, tag;

	if (!known || !key || !key->live || !(port & 0x8000) || !in_prefix(source->address))
		return false;
	if (bpf_ktime_get_coarse_ns() - key->from_ns + settings.rotation_ns >=
	    3 * settings.rotation_ns)
		return false;

	block = speck64_decrypt(key->cipher, lower << 2 | LOW(port >> PORT_TAG_BITS, 2));
	barrier_var(block); /* or the compiler moves the cipher into the loop */
	fields = block >> settings.check_bits;
	tag = LOW(half(source->address), settings.room_bits) << PORT_TAG_BITS |
	      LOW(port, PORT_TAG_BITS);
	tag = tag << settings.check_bits | LOW(block, settings.check_bits);

	/* Only the address that the client wrote to gives the right tag. */
	for (int i = 0; i < BORDER_ALIASES && known->address[i]; i++) {
		ends->server = known->address[i];
		if (tag_of(key, fields, server_word(ends)) == tag) {
			fields >>= settings.padding_bits;
			ends->client_port = bpf_htons(fields);
			ends->client = client_of(fields >> 16);
			return ends->client;
		}
	}
	return false;
}

#endif
