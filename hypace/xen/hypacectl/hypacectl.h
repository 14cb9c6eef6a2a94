/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HYPACECTL_H
#define HYPACECTL_H

#include <pacer/hypercall.h>

#define EXIT_USAGE 2
#define MIB (1024 * 1024)

/* xen.c */

_Noreturn void fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Returns 0 or an errno of the op's own. Those that any op can give end the program. */
int hypercall(enum hypace_op op, void *argument, size_t bytes);
/* find_core() returns false past the last one, where get_core() ends the program. */
bool find_core(unsigned int index, struct hypace_core *core);
struct hypace_core get_core(unsigned int index);
/* Finds the allowed domain with the lowest id that is at least `from`. */
bool next_domain(unsigned int from, struct hypace_domain *domain);
/* Takes a name or an id, of a domain that must exist. */
uint16_t find_domain(const char *text);
/* Valid until the next call. Empty if the domain has none. */
const char *domain_name(uint16_t id);

/* show.c */

void show_list(bool json);
void show_counters(bool json);

/* watch.c */

_Noreturn void watch_domains(const char *folder);

#endif
