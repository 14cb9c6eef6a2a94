/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The outside of packets. Documentation/protocol.md draws it. */
#ifndef HP_ESP_H
#define HP_ESP_H

#include "../hypace.h"

#define HP_WIRE_VERSION 1

/* ESP: SPI, sequence and IV; then plaintext, its two-byte trailer, and the tag. */
#define HP_ESP_IV 8
#define HP_ESP_HEAD 16
#define HP_ESP_TAIL (2 + HP_TAG_BYTES)
#define HP_ESP_NO_NEXT_HEADER 59

/* An SPI is chosen by its receiver. */
#define HP_SPI_SERVER 0x80000000u
#define HP_SPI_SET 0x40000000u /* keeps it clear of reserved values */
#define HP_SPI_SESSION_SHIFT 22
#define HP_SPI_GENERATION_SHIFT 16
#define HP_SPI_GENERATION 0x003f0000u
#define HP_SPI_TUNNEL 0x0000ffffu

/* On wire 2 it lacks HP_SPI_SET, and all bits below this one are random. */
#define HP_SPI_DRAWN 0x20000000u

#define HP_GREETING_BYTES 72 /* of a hello or its answer, before the MAC */
#define HP_REKEY_MIN 8
#define HP_REKEY_MAX 30

#endif
