/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Opens a browser with a profile of its own, in which the invitation's sites can't go round Pacer.
 */
#ifndef CLIENT_BROWSER_H
#define CLIENT_BROWSER_H

#include "invitation.h"

/* `program` may be NULL, for the first that is found. Call pages_start() first. */
void browser_open(const char *program, const char *folder, const struct invitation *invitation,
		  uint16_t port);

#endif
