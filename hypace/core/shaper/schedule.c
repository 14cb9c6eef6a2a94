/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Shapes and classes: staged, checked and committed on a server, and told to clients as terms. */
#include "shaper.h"

#define TERMS_WORDS (sizeof(struct hp_terms) / sizeof(uint32_t))
/* Visits go on the wire as exchanges with this flag. Version 0.1 refuses that, and can say so. */
#define WIRE_VISITS 4

void hp_terms_write(const struct hp_terms *terms, uint8_t *body)
{
	uint32_t words[TERMS_WORDS];
	unsigned int i;

	hp_copy(words, terms, sizeof(words));
	if (terms->mode == PACER_MODE_VISITS) {
		words[0] = PACER_MODE_EXCHANGES;
		words[1] = WIRE_VISITS;
	}
	for (i = 0; i < TERMS_WORDS; i++)
		hp_put32(body + 4 * i, words[i]);
}

void hp_terms_read(struct hp_terms *terms, const uint8_t *body)
{
	uint32_t words[TERMS_WORDS];
	unsigned int i;

	for (i = 0; i < TERMS_WORDS; i++)
		words[i] = hp_get32(body + 4 * i);
	hp_copy(terms, words, sizeof(words));
	if (terms->mode == PACER_MODE_EXCHANGES && terms->flags == WIRE_VISITS) {
		terms->mode = PACER_MODE_VISITS;
		terms->flags = 0;
	}
}

uint32_t hp_terms_request_cells(const struct hp_terms *terms)
{
	return hp_max(terms->first_cells, terms->usual_cells);
}

uint32_t hp_terms_part_cells(const struct hp_terms *terms)
{
	return hp_max(hp_max(hp_terms_request_cells(terms), terms->reply_cells), terms->max_part);
}

static bool time_valid(uint32_t us)
{
	return us && us <= PACER_TIME_US_MAX;
}

static bool terms_valid(const struct hp_terms *terms)
{
	if (terms->flags & ~(PACER_SHAPE_LEARN | PACER_SHAPE_RESET) || !terms->closest_ns)
		return false;
	if (terms->mode == PACER_MODE_COVER)
		return hp_min(terms->down_ns, terms->up_ns) >= terms->closest_ns &&
		       (terms->usual_spacing_ns ?: ~0u) >= terms->closest_ns &&
		       !hp_terms_part_cells(terms) &&
		       (!terms->burst_us ||
			(time_valid(terms->burst_us) && time_valid(terms->grid_us)));
	if (terms->mode == PACER_MODE_VISITS
		    ? terms->flags || terms->max_part > PACER_VISIT_UP_MAX ||
			      terms->usual_cells > PACER_VISIT_UP_MAX
		    : terms->mode != PACER_MODE_EXCHANGES)
		return false;
	return time_valid(terms->grid_us) && terms->max_part && terms->first_cells &&
	       terms->usual_cells && terms->reply_cells &&
	       hp_min(terms->first_spacing_ns, terms->usual_spacing_ns) >= terms->closest_ns;
}

/* Both ends check, since a client does not take its server's word for what it can run. */
enum pacer_refusal hp_terms_check(const struct hp_shaper *shaper, const struct hp_terms *terms,
				  uint32_t cell, bool server)
{
	uint64_t up = hp_part_cost(hp_max(hp_terms_request_cells(terms), terms->max_part), cell);
	uint64_t down = hp_part_cost(hp_max(terms->reply_cells, terms->max_part), cell);

	if (!terms_valid(terms))
		return PACER_REFUSAL_TERMS;
	if ((uint64_t)hp_terms_part_cells(terms) * cell > PACER_PART_BYTES_MAX ||
	    (server ? down : up) > hp_room(shaper->env.limits.tx_blocks) ||
	    (server ? up : down) > hp_room(shaper->env.limits.rx_blocks))
		return PACER_REFUSAL_MEMORY;
	return PACER_REFUSAL_NONE;
}

static enum pacer_result check(const struct hp_shaper *shaper, const struct hp_terms *terms)
{
	enum pacer_refusal refusal = hp_terms_check(shaper, terms, shaper->env.limits.cell, true);

	if (!refusal)
		return PACER_OK;
	return refusal == PACER_REFUSAL_MEMORY ? PACER_TOO_LARGE : PACER_BAD_VALUE;
}

static bool timing_valid(const struct pacer_timing *timing)
{
	return timing->cells && time_valid(timing->delay_us) &&
	       timing->decide_us < timing->delay_us;
}

static enum pacer_result stage_shape(struct hp_shaper *shaper, const struct pacer_shape *given)
{
	struct hp_schedule *staged = shaper->staged;
	struct hp_terms terms = {
		.mode = given->mode,
		.flags = given->flags,
		.grid_us = given->grid_us,
	};
	enum pacer_result result;

	if (staged->shape_count == PACER_SHAPES_MAX)
		return PACER_TOO_MANY;
	if (given->mode == PACER_MODE_COVER) {
		terms.down_ns = given->down_ns;
		terms.up_ns = given->up_ns;
		terms.burst_us = given->burst_us;
		terms.closest_ns = hp_min(given->down_ns, given->up_ns);
	} else if (given->mode == PACER_MODE_VISITS) {
		if (!timing_valid(&given->usual) || given->burst_us > PACER_TIME_US_MAX)
			return PACER_BAD_VALUE;
		terms.max_part = given->max_part;
		terms.first_cells = terms.usual_cells = given->usual.request_cells;
		terms.first_spacing_ns = terms.usual_spacing_ns = given->usual.spacing_ns;
		terms.reply_cells = given->usual.cells;
		terms.closest_ns = given->usual.spacing_ns;
	} else if (timing_valid(&given->first) && timing_valid(&given->usual)) {
		terms.max_part = given->max_part;
		terms.first_cells = given->first.request_cells;
		terms.first_spacing_ns = given->first.spacing_ns;
		terms.usual_cells = given->usual.request_cells;
		terms.usual_spacing_ns = given->usual.spacing_ns;
		terms.reply_cells = hp_max(given->first.cells, given->usual.cells);
		terms.closest_ns = hp_min(given->first.spacing_ns, given->usual.spacing_ns);
	}
	result = check(shaper, &terms);
	if (result == PACER_OK)
		staged->shapes[staged->shape_count++] = (struct hp_shape){
			.given = *given,
			.terms = terms,
			.first_class = staged->class_count,
		};
	return result;
}

/*
 * Under visits a class is a run of parts, the server's and the client's in turn. Memory and credit
 * go by its whole length each way, so that a load that fits never waits for either.
 */
static bool add_part(struct hp_schedule *staged, const struct hp_shape *shape,
		     const struct pacer_class *part, struct hp_terms *terms)
{
	const struct pacer_class *last =
		shape->classes ? &staged->classes[staged->class_count - 1] : NULL;
	bool up = shape->classes % 2, goes_on = last && part->id == last->id;

	if ((last && part->id < last->id) || (up && !goes_on) || !part->cells ||
	    part->cells > PACER_PART_BYTES_MAX || part->delay_us > PACER_TIME_US_MAX ||
	    (up ? part->delay_us % 1000 : part->delay_us <= shape->given.usual.decide_us))
		return false;
	if (!goes_on)
		staged->visit_cells[0] = staged->visit_cells[1] = 0;
	staged->visit_cells[up] += part->cells;
	terms->reply_cells = hp_max(terms->reply_cells, staged->visit_cells[0]);
	terms->usual_cells = hp_max(terms->usual_cells, staged->visit_cells[1]);
	if (!up)
		terms->closest_ns = hp_min(terms->closest_ns, part->spacing_ns);
	return true;
}

static bool add_reply(const struct hp_schedule *staged, const struct hp_shape *shape,
		      const struct pacer_class *class, struct hp_terms *terms)
{
	uint32_t last_id = shape->classes ? staged->classes[staged->class_count - 1].id : 0;

	terms->reply_cells = hp_max(terms->reply_cells, class->cells);
	terms->closest_ns = hp_min(terms->closest_ns, class->spacing_ns);
	return class->id > last_id && class->cells && time_valid(class->delay_us) &&
	       class->delay_us > shape->given.usual.decide_us;
}

static enum pacer_result stage_class(struct hp_shaper *shaper, const struct pacer_class *class)
{
	struct hp_schedule *staged = shaper->staged;
	struct hp_shape *shape = &staged->shapes[staged->shape_count - 1];
	struct hp_terms terms = shape->terms;
	enum pacer_result result;

	if (staged->class_count == shaper->env.limits.classes)
		return PACER_TOO_MANY;
	if (terms.mode == PACER_MODE_VISITS ? !add_part(staged, shape, class, &terms)
					    : !add_reply(staged, shape, class, &terms))
		return PACER_BAD_VALUE;
	result = check(shaper, &terms);
	if (result == PACER_OK) {
		shape->terms = terms;
		shape->classes++;
		staged->classes[staged->class_count++] = *class;
	}
	return result;
}

static enum pacer_result stage_classes(struct hp_shaper *shaper,
				       const struct pacer_classes *classes)
{
	enum pacer_result result = PACER_OK;
	uint32_t i;

	if (!shaper->staged->shape_count)
		return PACER_BAD_COMMAND;
	if (classes->count > PACER_CLASSES_PER_COMMAND)
		return PACER_BAD_VALUE;
	for (i = 0; i < classes->count && result == PACER_OK; i++)
		result = stage_class(shaper, &classes->entries[i]);
	return result;
}

static enum pacer_result stage_load(struct hp_schedule *staged, const struct pacer_load_limit *load)
{
	if (!staged->shape_count)
		return PACER_BAD_COMMAND;
	staged->shapes[staged->shape_count - 1].load = *load;
	return load->running ? PACER_OK : PACER_BAD_VALUE;
}

static enum pacer_result stage_rounds(struct hp_schedule *staged, const struct pacer_rounds *rounds)
{
	struct hp_shape *shape;

	if (!staged->shape_count)
		return PACER_BAD_COMMAND;
	shape = &staged->shapes[staged->shape_count - 1];
	if (shape->terms.mode == PACER_MODE_COVER && !shape->terms.burst_us && rounds->spacing_ns) {
		shape->terms.usual_spacing_ns = rounds->spacing_ns;
		shape->terms.closest_ns = hp_min(shape->terms.closest_ns, rounds->spacing_ns);
		return PACER_OK;
	}
	if (shape->terms.mode != PACER_MODE_EXCHANGES || rounds->flags & ~PACER_ROUNDS_BY_CLASS ||
	    !rounds->count || rounds->count > PACER_ROUNDS_MAX || !rounds->request_cells ||
	    hp_max(rounds->request_cells, rounds->cells) > PACER_PART_BYTES_MAX / PACER_CELL_MIN ||
	    hp_max(hp_max(rounds->after_us, rounds->every_us), rounds->delay_us) >
		    PACER_TIME_US_MAX)
		return PACER_BAD_VALUE;
	shape->rounds = *rounds;
	return PACER_OK;
}

static enum pacer_result commit(struct hp_shaper *shaper)
{
	struct hp_tunnel *tunnel, *end = shaper->tunnels + shaper->env.limits.tunnels;
	uint32_t i;

	for (i = 0; i < shaper->staged->shape_count; i++) {
		const struct hp_shape *shape = &shaper->staged->shapes[i];

		if (shape->terms.mode == PACER_MODE_VISITS &&
		    !hp_schedule_find(shaper->staged, shape, 0))
			return PACER_BAD_VALUE;
	}
	for (tunnel = shaper->tunnels; tunnel < end; tunnel++) {
		if (hp_is_server(tunnel) && tunnel->peer.shape >= shaper->staged->shape_count)
			return PACER_BAD_VALUE;
	}
	shaper->live = shaper->staged;
	shaper->staged = NULL;
	return PACER_OK;
}

enum pacer_result hp_schedule_command(struct hp_shaper *shaper, const struct pacer_command *command)
{
	enum pacer_result result = PACER_OK;

	if (command->op == PACER_OP_BEGIN) {
		shaper->staged = &shaper->schedules[shaper->live == &shaper->schedules[0]];
		shaper->staged->shape_count = shaper->staged->class_count = 0;
	} else if (!shaper->staged) {
		result = PACER_BAD_COMMAND;
	} else if (command->op == PACER_OP_SHAPE) {
		result = stage_shape(shaper, &command->shape);
	} else if (command->op == PACER_OP_CLASSES) {
		result = stage_classes(shaper, &command->classes);
	} else if (command->op == PACER_OP_LOAD) {
		result = stage_load(shaper->staged, &command->load);
	} else if (command->op == PACER_OP_ROUNDS) {
		result = stage_rounds(shaper->staged, &command->rounds);
	} else {
		result = commit(shaper);
	}
	/* A schedule with a piece missing must never go live. */
	if (result != PACER_OK)
		shaper->staged = NULL;
	return result;
}

const struct pacer_class *hp_schedule_find(const struct hp_schedule *schedule,
					   const struct hp_shape *shape, uint32_t id)
{
	uint32_t low = shape->first_class, end = low + shape->classes, high = end;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (schedule->classes[middle].id < id)
			low = middle + 1;
		else
			high = middle;
	}
	return low < end && schedule->classes[low].id == id ? &schedule->classes[low] : NULL;
}
