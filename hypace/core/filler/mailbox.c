/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The engine's side of pacer/mailbox.h. A reply is copied out once, and only the copy is used. */
#include "filler.h"

static struct pacer_mailbox *mailbox_of(const struct hp_filler *filler)
{
	return (void *)((uint8_t *)filler->region + pacer_mailbox_offset(&filler->limits));
}

static struct pacer_pigeonhole *hole_of(const struct hp_filler *filler, uint64_t number)
{
	return pacer_pigeonhole(mailbox_of(filler), &filler->limits, number);
}

void hp_filler_post(struct hp_filler *filler, uint64_t number, const struct pacer_letter *letter)
{
	hp_copy(&hole_of(filler, number)->letter, letter, sizeof(*letter));
	pacer_store(mailbox_of(filler)->posted, number + 1);
	filler->posted = true;
}

bool hp_door_reply(struct hp_filler *filler, uint64_t number, struct pacer_reply *reply)
{
	struct pacer_pigeonhole *hole = hole_of(filler, number);

	if (pacer_load(hole->replied) != number + 1)
		return false;
	hp_copy(reply, &hole->reply, sizeof(*reply));
	return true;
}

/* In this order, a secret that comes meanwhile is erased either here or by the tenant. */
void hp_filler_collected(struct hp_filler *filler, uint64_t number)
{
	__atomic_store_n(&mailbox_of(filler)->collected, number + 1, __ATOMIC_SEQ_CST);
	hp_wipe(hole_of(filler, number)->reply.secret, PACER_KEY_BYTES);
}

void hp_filler_name(struct hp_filler *filler, uint32_t tunnel, uint64_t name)
{
	pacer_store(mailbox_of(filler)->names[tunnel], name);
}
