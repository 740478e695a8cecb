// Stacks, modules and names are written once and then referred to by number.
// They are told apart by a 64-bit hash alone.
#include "trace.h"

#include <string.h>
#include <sys/mman.h>

struct entry {
    uint64_t hash;
    uint32_t id;
};

static struct entry *entries;
static uint32_t capacity, count;

uint64_t mix_bytes(uint64_t hash, const void *bytes, size_t size) {
    const char *at = bytes;
    uint64_t word;
    for (hash = mix(hash, size); size >= sizeof word; at += sizeof word, size -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; size > 0; size--) word = word << 8 | (unsigned char)*at++;
    return mix(hash, word);
}

static struct entry *find(struct entry *table, uint32_t size, uint64_t hash) {
    uint32_t at = hash & (size - 1);
    while (table[at].id && table[at].hash != hash) at = (at + 1) & (size - 1);
    return &table[at];
}

static bool grow(void) {
    uint32_t size = capacity ? 2 * capacity : 1024;
    struct entry *table = mmap(NULL, size * sizeof *table, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED) return false;
    for (uint32_t i = 0; i < capacity; i++)
        if (entries[i].id) *find(table, size, entries[i].hash) = entries[i];
    if (entries) munmap(entries, capacity * sizeof *entries);
    entries = table, capacity = size;
    return true;
}

uint32_t intern(uint64_t hash, bool *fresh) {
    *fresh = false;
    if (2 * count >= capacity && !grow()) return 0;
    struct entry *entry = find(entries, capacity, hash);
    if ((*fresh = !entry->id)) *entry = (struct entry){hash, ++count};
    return entry->id;
}

void intern_reset(void) {
    if (entries) munmap(entries, capacity * sizeof *entries);
    entries = NULL, capacity = count = 0;
}
