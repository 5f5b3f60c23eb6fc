#define _DEFAULT_SOURCE
#include "slots.h"

#include <stdlib.h>
#include <string.h>

#define INITIAL_BITS 4

struct node {
    struct node *next;
    struct job_hwcoll slot;
    char token[];
};

struct slot_table {
    struct node **buckets;
    unsigned bits;
    size_t count;
};

static size_t bucket_count(const struct slot_table *table)
{
    return (size_t)1 << table->bits;
}

/* Returns the link that points at the job's node, or the NULL that ends its chain. */
static struct node **find(const struct slot_table *table, uint32_t job)
{
    /* Fibonacci hashing spreads the evenly spaced ids that arrays and federations make. */
    struct node **link = &table->buckets[(uint32_t)(job * 2654435769u) >> (32 - table->bits)];

    while (*link && (*link)->slot.job != job)
        link = &(*link)->next;
    return link;
}

static void unlink_node(struct slot_table *table, struct node **link)
{
    struct node *node = *link;

    *link = node->next;
    explicit_bzero(node->token, strlen(node->token));
    free(node);
    table->count--;
}

/* Returns false if memory is short. The table then keeps its size, and has longer chains. */
static bool resize(struct slot_table *table, unsigned bits)
{
    struct slot_table larger = {.bits = bits, .count = table->count};

    larger.buckets = calloc(bucket_count(&larger), sizeof(*larger.buckets));
    if (!larger.buckets)
        return false;
    for (size_t i = 0; table->buckets && i < bucket_count(table); i++) {
        for (struct node *node = table->buckets[i], *next; node; node = next) {
            next = node->next;
            node->next = NULL;
            *find(&larger, node->slot.job) = node;
        }
    }
    free(table->buckets);
    *table = larger;
    return true;
}

struct slot_table *slots_create(void)
{
    struct slot_table *table = calloc(1, sizeof(*table));

    if (table && resize(table, INITIAL_BITS))
        return table;
    free(table);
    return NULL;
}

void slots_destroy(struct slot_table *table)
{
    if (!table)
        return;
    for (size_t i = 0; i < bucket_count(table); i++)
        while (table->buckets[i])
            unlink_node(table, &table->buckets[i]);
    free(table->buckets);
    free(table);
}

bool slots_put(struct slot_table *table, const struct job_hwcoll *slot)
{
    size_t token_size = strlen(slot->token) + 1;
    struct node *node = malloc(sizeof(*node) + token_size);

    if (!node)
        return false;
    node->next = NULL;
    node->slot = *slot;
    node->slot.token = memcpy(node->token, slot->token, token_size);
    slots_drop(table, node->slot.job);
    if (table->count >= bucket_count(table) && table->bits < 31)
        resize(table, table->bits + 1);
    *find(table, node->slot.job) = node;
    table->count++;
    return true;
}

const struct job_hwcoll *slots_get(const struct slot_table *table, uint32_t job)
{
    struct node *node = *find(table, job);

    return node ? &node->slot : NULL;
}

void slots_drop(struct slot_table *table, uint32_t job)
{
    struct node **link = find(table, job);

    if (*link)
        unlink_node(table, link);
}

size_t slots_count(const struct slot_table *table)
{
    return table->count;
}

void slots_jobs(const struct slot_table *table, uint32_t *jobs)
{
    for (size_t i = 0; i < bucket_count(table); i++)
        for (struct node *node = table->buckets[i]; node; node = node->next)
            *jobs++ = node->slot.job;
}
