/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The part of indicating that is the same in every web server. */
#ifndef GPACE_WEB_INDICATE_H
#define GPACE_WEB_INDICATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <pacer.h>

/*
 * Indicates the class of a request; @multiplexed says that it came by HTTP/2 or later. Returns
 * NULL, or a warning for the server's log. A process gets each warning once a minute at most.
 */
__attribute__((visibility("hidden"))) const char *gp_indicate_request(int socket, uint32_t class_id,
								      bool multiplexed);

/* Reads a header's value. False if it is not a class number. */
__attribute__((visibility("hidden"))) bool gp_parse_class(const char *text, size_t length,
							  uint32_t *class_id);

#endif
