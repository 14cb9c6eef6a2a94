/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the client says about itself: the PAC file, and its status in three forms. */
#ifndef CLIENT_PAGES_H
#define CLIENT_PAGES_H

#include "invitation.h"
#include "text.h"

/* `port` is the proxy's. */
void pages_start(const struct invitation *invitation, uint16_t port);
void pages_add_pac(struct text *text);
/* Returns its media type, or NULL if there is no such page. */
const char *pages_add(struct text *text, const char *path);

#endif
