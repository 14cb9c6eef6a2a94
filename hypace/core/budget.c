/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reservations: a provider promises a tenant only what it has left. */
#include <pacer/ring.h>

#include "hypace.h"

struct hp_budget hp_budget_of(const struct pacer_limits *limits, const struct hp_cipher *cipher)
{
	return (struct hp_budget){
		.memory = hp_size(limits, cipher) + pacer_region_size(limits),
		.flows = limits->flows,
		.cells_per_epoch = limits->cells_per_epoch,
	};
}

bool hp_budget_take(struct hp_budget *left, const struct hp_budget *cost)
{
	if (cost->memory > left->memory || cost->flows > left->flows ||
	    cost->cells_per_epoch > left->cells_per_epoch)
		return false;
	left->memory -= cost->memory;
	left->flows -= cost->flows;
	left->cells_per_epoch -= cost->cells_per_epoch;
	return true;
}

void hp_budget_return(struct hp_budget *left, const struct hp_budget *cost)
{
	left->memory += cost->memory;
	left->flows += cost->flows;
	left->cells_per_epoch += cost->cells_per_epoch;
}
