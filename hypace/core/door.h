/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The one door from secret to public. Nothing else that the shaper calls in the filler returns
 * a value, or writes to anything but the inside of a cell.
 *
 * An indicator's class and four bits pass: new, pending, late and done. So does the tenant's step
 * of a handshake. The shaper reads each only at an instant that it fixed beforehand, which is named
 * here.
 */
#ifndef HP_DOOR_H
#define HP_DOOR_H

#include "handoff.h"

/* At `decide`, and before a late part: the class of the running exchange, or 0. */
uint32_t hp_door_class(struct hp_filler *filler, uint32_t flow);

/* At a client's grid point: a connection waits. */
bool hp_door_new(struct hp_filler *filler, uint32_t tunnel);

/*
 * After a part's last slot, and on a server at each doubling of the time since the anchor: bytes
 * that have credit, a close, or credit that a blocked peer needs, wait to be sent.
 */
bool hp_door_pending(struct hp_filler *filler, uint32_t flow);

/*
 * On a server, of a flow that is pending after a part's last slot or at an idle look: bytes wait
 * because they missed their part, and not because they outgrew it.
 */
bool hp_door_late(struct hp_filler *filler, uint32_t flow);

/*
 * At a client's grid point, and each second on a server: the tunnel's lowest watched flow, from
 * `flow` up, that is pending or, on a client, done; else HP_NO_FLOW. This tells what asking each
 * watched flow would, at no cost for those that are idle.
 */
uint32_t hp_door_next(struct hp_filler *filler, uint32_t tunnel, uint32_t flow);

/* Of a flow that hp_door_next() gave: both directions have ended and been released. */
bool hp_door_done(struct hp_filler *filler, uint32_t flow);

/*
 * At a grid point between bursts, and on a client at the end of a step: some flow is pending, or
 * a client has moved bytes since hp_filler_forget().
 */
bool hp_door_burst(struct hp_filler *filler, uint32_t tunnel);

/* Under visits, at a server's `decide`: the class that was named since the last, or 0. */
uint32_t hp_door_named(struct hp_filler *filler, uint32_t tunnel);

/*
 * Under visits, at a client's grid point between them, and at either end when no round is left:
 * some flow has more than small talk to send.
 */
bool hp_door_wanted(struct hp_filler *filler, uint32_t tunnel);

/* A fixed time after a letter: whether the tenant has replied, and what. */
bool hp_door_reply(struct hp_filler *filler, uint64_t number, struct pacer_reply *reply);

#endif
