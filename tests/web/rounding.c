/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* usage: rounding ASKED CLASS... Prints the result of an indicator, and what the engine is told. */
#include <stdio.h>
#include <stdlib.h>

#include "tenant.h"

int main(int argc, char **argv)
{
	static const struct gp_ops ops;
	struct pacer_limits limits = { .tunnels = 1, .flows = 1, .classes = 8, .tx_blocks = 64 };
	struct gp_tenant *tenant = gp_tenant_create(calloc(1, gp_tenant_size(&limits)),
						    calloc(1, 1 << 20), &limits, &ops, NULL);
	struct pacer_command classes = { .op = PACER_OP_CLASSES, .classes.count = argc - 2 };
	struct gp_flow *flow = &tenant->core->flows[1];
	int result;

	for (int i = 2; i < argc; i++)
		classes.classes.entries[i - 2].id = strtoul(argv[i], NULL, 10);
	gp_note_answer(tenant, &(struct pacer_command){ .op = PACER_OP_SHAPE });
	gp_note_answer(tenant, &classes);
	gp_note_answer(tenant, &(struct pacer_command){ .op = PACER_OP_COMMIT });
	flow->exchange = 1;
	result = gp_tenant_indicate(tenant, flow, strtoul(argv[1], NULL, 10), 0);
	printf("%d %u\n", result, (uint32_t)flow->ring->guest.indicator);
	return 0;
}
