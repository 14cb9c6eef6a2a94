/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Fixed-width types, from whichever of Xen, Linux or the compiler provides them. */
#ifndef PACER_TYPES_H
#define PACER_TYPES_H

#if defined(__XEN__)
#include <xen/types.h>
#elif defined(__KERNEL__)
#include <linux/stddef.h>
#include <linux/types.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

#endif
