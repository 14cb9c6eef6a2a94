/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Intrusive queues and hash tables. Both are valid, and empty, as zeros. */
#ifndef HP_LIST_H
#define HP_LIST_H

#include "base.h"

struct hp_link {
	struct hp_link *next, *previous;
	struct hp_list *list; /* NULL when in none */
};

struct hp_list {
	struct hp_link *first, *last;
};

static inline void hp_unlink(struct hp_link *link)
{
	struct hp_list *list = link->list;

	if (!list)
		return;
	*(link->previous ? &link->previous->next : &list->first) = link->next;
	*(link->next ? &link->next->previous : &list->last) = link->previous;
	link->list = NULL;
}

/* A link that is in the list already keeps its place. One that is in another moves. */
static inline void hp_append(struct hp_list *list, struct hp_link *link)
{
	if (link->list == list)
		return;
	hp_unlink(link);
	*link = (struct hp_link){ .previous = list->last, .list = list };
	*(list->last ? &list->last->next : &list->first) = link;
	list->last = link;
}

/* The link is in no list. With no `previous` it goes first. */
static inline void hp_insert(struct hp_list *list, struct hp_link *previous, struct hp_link *link)
{
	struct hp_link **place = previous ? &previous->next : &list->first;

	*link = (struct hp_link){ .next = *place, .previous = previous, .list = list };
	*(link->next ? &link->next->previous : &list->last) = link;
	*place = link;
}

static inline void *hp_owner(struct hp_link *link, size_t offset)
{
	return link ? (char *)link - offset : NULL;
}

static inline struct hp_link *hp_shift(struct hp_list *list)
{
	struct hp_link *link = list->first;

	if (link)
		hp_unlink(link);
	return link;
}

/* Each gives NULL at the end of a list. */
#define hp_entry(link, type, member) ((type *)hp_owner(link, __builtin_offsetof(type, member)))
#define hp_first(list, type, member) hp_entry((list)->first, type, member)
#define hp_pop(list, type, member) hp_entry(hp_shift(list), type, member)

struct hp_node {
	struct hp_node *next;
	uint64_t key;
};

struct hp_table {
	struct hp_node **buckets;
	uint64_t multiplier; /* odd and random, so that a peer can't choose keys that collide */
	unsigned int bits;
};

static inline void hp_table_carve(struct hp_table *table, struct hp_arena *arena, uint32_t entries)
{
	table->bits = 32 - __builtin_clz(entries);
	table->buckets = hp_carve(arena, 1u << table->bits, sizeof(*table->buckets));
}

/* Where the key's node hangs, or would. */
static inline struct hp_node **hp_table_place(const struct hp_table *table, uint64_t key)
{
	struct hp_node **place = &table->buckets[key * table->multiplier >> (64 - table->bits)];

	while (*place && (*place)->key != key)
		place = &(*place)->next;
	return place;
}

/* The node is the first member of what it stands for. */
static inline void *hp_table_find(const struct hp_table *table, uint64_t key)
{
	return *hp_table_place(table, key);
}

static inline void hp_table_add(struct hp_table *table, struct hp_node *node, uint64_t key)
{
	struct hp_node **place = hp_table_place(table, key);

	*node = (struct hp_node){ .next = *place, .key = key };
	*place = node;
}

static inline void hp_table_remove(struct hp_table *table, struct hp_node *node)
{
	struct hp_node **place = hp_table_place(table, node->key);

	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the node is in the table. */
	while (*place != node)
		place = &(*place)->next;
	*place = node->next;
}

/* Flows are numbered by their tunnel's client. */
static inline uint64_t hp_flow_key(uint32_t tunnel, uint32_t id)
{
	return (uint64_t)tunnel << 32 | id;
}

#endif
