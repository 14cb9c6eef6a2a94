// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A virtual function of the 82576 or the I350. It has queues of its own, and asks dom0's driver for
 * all else through a mailbox. dom0 may be slow or down, so nothing here waits for an answer.
 */
#include "intel.h"

#define VMBMEM 0x0800
#define MAILBOX 0x0c40
#define MAILBOX_REQ (1u << 0)
#define MAILBOX_ACK (1u << 1)
#define MAILBOX_VFU (1u << 2)	/* We hold the buffer. */
#define MAILBOX_PFSTS (1u << 4) /* It holds a message for us. */
#define MAILBOX_RSTI (1u << 6)	/* The port is in reset. */
#define MAILBOX_RSTD (1u << 7)	/* It has been. */

/* The messages of Linux's igb driver. An answer begins with the number of its question. */
#define MESSAGE_WORDS 3
#define MESSAGE_RESET 1
#define MESSAGE_SET_MULTICAST 3
#define MESSAGE_SET_LONGEST_FRAME 5
#define MESSAGE_COUNT_SHIFT 16
#define MESSAGE_CTS (1u << 29) /* dom0 still knows this function. */
#define MESSAGE_ACK (1u << 31)
#define FCS_BYTES 4

static const uint16_t questions[] = { MESSAGE_RESET, MESSAGE_SET_MULTICAST,
				      MESSAGE_SET_LONGEST_FRAME };

/* Reading clears the two bits that tell of events, so they are kept until they are dealt with. */
static uint32_t read_mailbox(struct nic *nic)
{
	uint32_t bits = get(nic, MAILBOX);

	nic->mailbox |= bits & (MAILBOX_PFSTS | MAILBOX_RSTD);
	return bits | nic->mailbox;
}

static bool hold_buffer(struct nic *nic)
{
	put(nic, MAILBOX, MAILBOX_VFU);
	return read_mailbox(nic) & MAILBOX_VFU;
}

static bool ask(struct nic *nic, unsigned int question)
{
	uint32_t words[MESSAGE_WORDS] = { question };

	BUILD_BUG_ON(NET_GROUPS > 2);
	if (question == MESSAGE_SET_MULTICAST) {
		words[0] |= nic->group_count << MESSAGE_COUNT_SHIFT;
		for (unsigned int i = 0; i < nic->group_count; i++)
			words[1] |= hash_of(nic->groups[i]) << 16 * i;
	} else if (question == MESSAGE_SET_LONGEST_FRAME) {
		words[1] = NET_FRAME_MAX + FCS_BYTES;
	}
	if (!hold_buffer(nic))
		return false;
	nic->mailbox &= ~MAILBOX_PFSTS;
	for (unsigned int i = 0; i < MESSAGE_WORDS; i++)
		put(nic, VMBMEM + 4 * i, words[i]);
	put(nic, MAILBOX, MAILBOX_REQ);
	return true;
}

static bool take_message(struct nic *nic, uint32_t *words)
{
	if (!(read_mailbox(nic) & MAILBOX_PFSTS) || !hold_buffer(nic))
		return false;
	nic->mailbox &= ~MAILBOX_PFSTS;
	for (unsigned int i = 0; i < MESSAGE_WORDS; i++)
		words[i] = get(nic, VMBMEM + 4 * i);
	put(nic, MAILBOX, MAILBOX_ACK);
	return true;
}

static bool is_answered(struct nic *nic, unsigned int question)
{
	uint32_t words[MESSAGE_WORDS];

	if (!take_message(nic, words) || (uint16_t)words[0] != question ||
	    !(words[0] & MESSAGE_ACK))
		return false;
	if (question == MESSAGE_RESET)
		memcpy(nic->mac, words + 1, sizeof(nic->mac));
	return true;
}

static const char *cf_check reset(struct nic *nic)
{
	put(nic, CTRL, CTRL_RST);
	mdelay(1);
	nic->mailbox = 0;
	return get(nic, MAILBOX) & MAILBOX_RSTI ? "the port is in reset" : NULL;
}

/* Even steps ask, and odd ones hear the answer. If that never comes, nic.c begins again. */
static bool cf_check bring_up(struct nic *nic)
{
	for (; nic->step < 2 * ARRAY_SIZE(questions); nic->step++) {
		unsigned int question = questions[nic->step / 2];

		if (!(nic->step % 2 ? is_answered(nic, question) : ask(nic, question)))
			return false;
	}
	igb_start_queues(nic);
	return true;
}

static enum nic_link cf_check link(struct nic *nic)
{
	uint32_t words[MESSAGE_WORDS];

	if ((read_mailbox(nic) & (MAILBOX_RSTI | MAILBOX_RSTD)) ||
	    (take_message(nic, words) && !(words[0] & MESSAGE_CTS)))
		return NIC_LINK_FORGOTTEN;
	return intel_link(nic);
}

const struct nic_driver igbvf_driver = {
	.name = "igbvf",
	.link_mbps = 1000,
	.devices = (const uint16_t[]){ 0x10c9, 0x10e8, 0x1526, 0x150a, 0x1521, 0 },
	.is_virtual = true,
	.advanced_descriptors = true,
	.reset = reset,
	.start = bring_up,
	.link = link,
};
