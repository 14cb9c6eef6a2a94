/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the wrappers of handoff.h and door.h call. The tests write those from the two headers. */
#ifndef TAINT_H
#define TAINT_H

#include "door.h"

/* `out` is the piece of a cell that the filler may write, or NULL. */
void taint_enter_filler(uint8_t *out, size_t length);
void taint_leave_filler(void);

size_t taint_body_bytes(void);
void taint_pass_door(void *value, size_t size);

#endif
