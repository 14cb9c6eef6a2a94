/* Runs the border's ciphers in the kernel, on blocks in a frame, under the key of version 0. */
#include "../../border/bpf/border.c"

struct blocks {
	__u64 wide[2], encrypted, decrypted;
};

SEC("tc")
int ciphers(struct __sk_buff *skb)
{
	const struct border_key *key = entry(&keys, 0);
	struct blocks blocks;

	if (!key || bpf_skb_load_bytes(skb, ETH_HLEN, &blocks, sizeof(blocks)))
		return DROP;
	speck128_encrypt(key->tag, blocks.wide);
	blocks.encrypted = speck64_encrypt(key->cipher, blocks.encrypted);
	blocks.decrypted = speck64_decrypt(key->cipher, blocks.decrypted);
	return bpf_skb_store_bytes(skb, ETH_HLEN, &blocks, sizeof(blocks), 0) ? DROP : PASS;
}
