// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The inner loop of documents.py: the cheapest way to cut sorted sizes into runs. Each step
 * needs the one before it, which NumPy can't express, and a corpus can have millions of steps.
 *
 * With weight[i] the sum of 1 / size over objects i and later, the run [i, j) costs
 * size[j - 1] * (weight[i] - weight[j]) + penalty. So each earlier cut i is a line in
 * size[j - 1], with slope weight[i] and offset cost[i]. Slopes fall and sizes rise, so a queue
 * holds the lower envelope of the lines, and the whole takes linear time.
 */
#include <stdbool.h>
#include <stdint.h>

struct envelope {
	const double *slope;
	const double *offset;
	uint32_t *line;
	uint32_t head, tail;
};

static double height(const struct envelope *e, uint32_t line, double x)
{
	return e->offset[line] + e->slope[line] * x;
}

/* True if line c passes below b no later than b passes below a, so that b is never lowest. */
static bool hidden(const struct envelope *e, uint32_t a, uint32_t b, uint32_t c)
{
	return (e->offset[c] - e->offset[b]) * (e->slope[a] - e->slope[b]) <=
	       (e->offset[b] - e->offset[a]) * (e->slope[b] - e->slope[c]);
}

static void add_line(struct envelope *e, uint32_t line)
{
	while (e->tail - e->head >= 2 &&
	       hidden(e, e->line[e->tail - 2], e->line[e->tail - 1], line))
		e->tail--;
	e->line[e->tail++] = line;
}

static uint32_t lowest_line(struct envelope *e, double x)
{
	while (e->tail - e->head >= 2 &&
	       height(e, e->line[e->head + 1], x) < height(e, e->line[e->head], x))
		e->head++;
	return e->line[e->head];
}

uint32_t profpace_partition(const double *size, const double *weight, uint32_t count,
			    uint32_t min_run, double penalty, double *cost, uint32_t *from,
			    uint32_t *ends);

/*
 * Needs 1 <= min_run <= count. @weight, the scratch arrays @cost and @from, and @ends have
 * count + 1 entries. Returns the number of runs, and leaves their ends in @ends, last first.
 */
uint32_t profpace_partition(const double *size, const double *weight, uint32_t count,
			    uint32_t min_run, double penalty, double *cost, uint32_t *from,
			    uint32_t *ends)
{
	struct envelope e = { .slope = weight, .offset = cost, .line = ends };
	uint32_t runs = 0;

	cost[0] = 0;
	for (uint32_t end = min_run; end <= count; end++) {
		uint32_t start = end - min_run;
		double largest = size[end - 1];

		/* No cut lies between 0 and min_run: it would leave the first run short. */
		if (start == 0 || start >= min_run)
			add_line(&e, start);
		start = lowest_line(&e, largest);
		from[end] = start;
		cost[end] = cost[start] + largest * (weight[start] - weight[end]) + penalty;
	}
	for (uint32_t end = count; end; end = from[end])
		ends[runs++] = end;
	return runs;
}
