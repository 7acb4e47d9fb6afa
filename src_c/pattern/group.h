/* Groups entries by a key, with a counting sort.
 *
 * The entries are cut into parts, each with its own counts, for just the window of keys that it holds. If
 * keys are many and scattered, those counts would miss the cache, or outgrow the entries. The same sort then
 * groups by the keys' high bits only, and each of those buckets is finished within a cache. The result is the
 * same either way, so the cut may follow the number of threads. */
#pragma once

#include "common/faults.h"
#include "common/locality.h"
#include "expand.h"
#include "move.h"
#include "pattern.h"

enum {
    /* More parts than threads even out their loads, if they still have this many entries for each count. */
    PARTS_PER_THREAD = 4,
    ENTRIES_PER_COUNT = 16,
    /* The counts of more keys than this leave L2. */
    CACHED_KEYS = 1 << 18,
    /* More buckets are smaller, but each keeps three cache lines open while they fill. */
    WANTED_BUCKETS = 256,
    MAX_BUCKET_BITS = 16,
    /* Entries between prefetching a place and writing to it. */
    PLACE_AHEAD = 48,
    /* Rows and positions are made up, and counts are added up, in tiles of this many, which stay in L1. */
    GROUP_TILE = 1024,
};

/* The keys [first, end), or with a shift their buckets. */
typedef struct {
    int64_t first, end;
} window;

typedef struct {
    so_grouping g;
    int64_t stretches;
    window *stretch_keys; /* [stretches]: of equal runs of the entries */
    int shift;
    bool prefetches;
    int64_t parts, buckets, ranges;
    window *windows;  /* [parts] */
    index_t **places; /* [parts][its window]: counts, then where the part's next entry of a bucket goes */
    index_t *starts;  /* [buckets + 1] */
    int64_t *range_totals; /* [ranges]: the entries in equal runs of the buckets, then before each */
    uint16_t *low_keys;    /* [count], with a shift */
    bool *lacks_memory, *keys_fall;
} group_job;

static void find_window_task(const void *job_, int64_t stretch) {
    const group_job *job = job_;
    const index_t *keys = job->g.keys;
    const int64_t e = part_start(job->g.count, job->stretches, stretch);
    const int64_t end = part_start(job->g.count, job->stretches, stretch + 1);
    index_t low = keys[e], high = low;
    if (!__atomic_load_n(job->keys_fall, __ATOMIC_RELAXED) &&
        find_fault(keys, e, smaller(end, job->g.count - 1), 0, true) < 0) {
        high = keys[end - 1];
    } else {
        __atomic_store_n(job->keys_fall, true, __ATOMIC_RELAXED);
#pragma omp simd reduction(min : low) reduction(max : high)
        for (int64_t i = e; i < end; i++)
            low = keys[i] < low ? keys[i] : low, high = keys[i] > high ? keys[i] : high;
    }
    job->stretch_keys[stretch] = (window){low, smaller(high, job->g.groups) + 1};
}

/* A part is a run of whole stretches. */
static int64_t first_entry_of(const group_job *job, int64_t part) {
    return part_start(job->g.count, job->stretches, part_start(job->stretches, job->parts, part));
}

/* Padded, so that no two parts count in one cache line. */
static int64_t room_for_counts(window w) { return round_up(w.end - w.first, CACHE_LINE / sizeof(index_t)); }

/* Returns how many counts that many parts need. */
static int64_t cut_into_parts(group_job *job, int64_t parts) {
    int64_t counts = 0;
    job->parts = smaller(parts, job->stretches);
    for (int64_t part = 0, i = 0; part < job->parts; part++) {
        window w = job->stretch_keys[i];
        for (; i < part_start(job->stretches, job->parts, part + 1); i++)
            w = (window){smaller(w.first, job->stretch_keys[i].first),
                         larger(w.end, job->stretch_keys[i].end)};
        job->windows[part] = (window){w.first >> job->shift, ((w.end - 1) >> job->shift) + 1};
        counts += room_for_counts(job->windows[part]);
    }
    return counts;
}

STAGE void count_part(const group_job *job, int64_t part, int shift) {
    const index_t *keys = job->g.keys;
    const window w = job->windows[part];
    index_t *counts = memset(job->places[part], 0, (size_t)(w.end - w.first) * sizeof *counts);
    for (int64_t e = first_entry_of(job, part), end = first_entry_of(job, part + 1); e < end; e++)
        counts[(keys[e] >> shift) - w.first]++;
}

static void count_task(const void *job_, int64_t part) {
    const group_job *job = job_;
    job->shift ? count_part(job, part, job->shift) : count_part(job, part, 0);
}

static void total_task(const void *job_, int64_t range) {
    const group_job *job = job_;
    const int64_t first = part_start(job->buckets, job->ranges, range);
    const int64_t end = part_start(job->buckets, job->ranges, range + 1);
    index_t total = 0;
    for (int64_t part = 0; part < job->parts; part++) {
        const window w = job->windows[part];
        const index_t *counts = job->places[part];
        const int64_t stop = smaller(end, w.end) - w.first;
#pragma omp simd reduction(+ : total)
        for (int64_t i = larger(first - w.first, 0); i < stop; i++)
            total += counts[i];
    }
    job->range_totals[range] = total;
}

/* Turns sizes into starts, from `start` on, and returns where the last ends. */
STAGE index_t add_up_sizes(index_t *sizes, int64_t count, index_t start) {
    UNROLL for (int64_t i = 0; i < count; i++) {
        const index_t size = sizes[i];
        sizes[i] = start, start += size;
    }
    return start;
}

/* Adds each part's counts of the buckets [first, end) to `sums`. If it `leaves_places`, each count gives way
 * to the sum before it. */
STAGE void add_counts(const group_job *job, int64_t first, int64_t end, index_t *sums, bool leaves_places) {
    for (int64_t part = 0; part < job->parts; part++) {
        const window w = job->windows[part];
        const int64_t low = larger(first, w.first), shared = smaller(end, w.end) - low;
        if (shared <= 0)
            continue;
        index_t *counts = job->places[part] + (low - w.first), *own_sums = sums + (low - first);
#pragma omp simd
        for (int64_t i = 0; i < shared; i++) {
            const index_t sum = own_sums[i];
            own_sums[i] = sum + counts[i];
            if (leaves_places)
                counts[i] = sum;
        }
    }
}

/* Fills `starts`, and turns each part's counts into the places of its first entries. */
static void starts_task(const void *job_, int64_t range) {
    const group_job *job = job_;
    const int64_t end = part_start(job->buckets, job->ranges, range + 1);
    index_t start = (index_t)job->range_totals[range], tile[GROUP_TILE];
    for (int64_t first = part_start(job->buckets, job->ranges, range); first < end; first += GROUP_TILE) {
        const int64_t count = smaller(GROUP_TILE, end - first);
        memset(tile, 0, (size_t)count * sizeof *tile);
        add_counts(job, first, first + count, tile, false);
        start = add_up_sizes(tile, count, start);
        memcpy(job->starts + first, tile, (size_t)count * sizeof *tile);
        add_counts(job, first, first + count, tile, true);
    }
}

/* Stores that miss the cache hardly overlap unless they are prefetched. Without -mprfchw, x86's builtin would
 * fetch a line only for reading, and another core's copy would cost a second round trip. */
STAGE void prefetch_for_store(const void *address) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* `others` and `values` begin at the entry `begin`. */
STAGE void place_tile(const group_job *job, int64_t part, int64_t begin, int64_t count, int64_t readable,
                      const index_t *others, const void *values, int shift, bool prefetches, int size) {
    const index_t *keys = (const index_t *)job->g.keys + begin;
    index_t *places = job->places[part], *grouped_others = job->g.grouped_others;
    char *grouped_values = job->g.grouped_values;
    uint16_t *low_keys = job->low_keys;
    const int64_t first = job->windows[part].first;
    for (int64_t e = 0; e < count; e++) {
        if (prefetches && e + PLACE_AHEAD < readable) {
            const int64_t later = places[(keys[e + PLACE_AHEAD] >> shift) - first];
            prefetch_for_store(grouped_others + later);
            prefetch_for_store(grouped_values + later * size);
            if (shift)
                prefetch_for_store(low_keys + later);
        }
        const index_t key = keys[e];
        const int64_t place = places[(key >> shift) - first]++;
        grouped_others[place] = others[e];
        move_item(grouped_values, place, values, e, size);
        if (shift)
            low_keys[place] = (uint16_t)(key & (((index_t)1 << shift) - 1));
    }
}

STAGE void place_part(const group_job *job, int64_t part, int size) {
    const so_grouping *g = &job->g;
    int64_t begin = first_entry_of(job, part);
    const int64_t end = first_entry_of(job, part + 1);
    const index_t *row_ends = g->others ? NULL : (const index_t *)g->row_starts + 1;
    int64_t row = 0;
    index_t rows[GROUP_TILE], positions[GROUP_TILE];
    for (; begin < end; begin += GROUP_TILE) {
        const int64_t count = smaller(GROUP_TILE, end - begin);
        if (row_ends)
            row = write_ranks(row_ends, g->rows, row, begin, count, rows);
        if (!g->values) {
#pragma omp simd
            for (int i = 0; i < (int)count; i++)
                positions[i] = (index_t)begin + i;
        }
        const index_t *others = row_ends ? rows : (const index_t *)g->others + begin;
        const void *values = g->values ? (const char *)g->values + begin * size : (const void *)positions;
        if (job->shift)
            place_tile(job, part, begin, count, end - begin, others, values, job->shift, true, size);
        else if (job->prefetches)
            place_tile(job, part, begin, count, end - begin, others, values, 0, true, size);
        else
            place_tile(job, part, begin, count, end - begin, others, values, 0, false, size);
    }
}

static void place_task(const void *job_, int64_t part) {
    const group_job *job = job_;
    WITH_ITEM_BYTES(job->g.item_bytes, place_part, job, part);
}

/* Copies the entries of a bucket to scratch, and puts each back in its place. */
STAGE void finish_bucket(const group_job *job, int64_t bucket, index_t *scratch, int size) {
    const int64_t start = job->starts[bucket], count = job->starts[bucket + 1] - start;
    const int64_t first = bucket << job->shift,
                  keys = smaller((int64_t)1 << job->shift, job->g.groups - first);
    const uint16_t *low_keys = job->low_keys + start;
    index_t *grouped_others = job->g.grouped_others, *places = scratch, *others = places + keys;
    char *grouped_values = job->g.grouped_values, *values = (char *)(others + count);
    memcpy(others, grouped_others + start, (size_t)count * sizeof *others);
    memcpy(values, grouped_values + start * size, (size_t)(count * size));
    memset(places, 0, (size_t)keys * sizeof *places);
    for (int64_t e = 0; e < count; e++)
        places[low_keys[e]]++;
    add_up_sizes(places, keys, (index_t)start);
    memcpy((index_t *)job->g.indptr + first, places, (size_t)keys * sizeof *places);
    for (int64_t e = 0; e < count; e++) {
        const int64_t place = places[low_keys[e]]++;
        grouped_others[place] = others[e];
        move_item(grouped_values, place, values, e, size);
    }
}

static void bucket_task(const void *job_, int64_t bucket) {
    const group_job *job = job_;
    const int64_t count = job->starts[bucket + 1] - job->starts[bucket];
    index_t *scratch = allocate(
        (((int64_t)1 << job->shift) + count) * (int64_t)sizeof(index_t) + count * job->g.item_bytes, 1);
    if (scratch)
        WITH_ITEM_BYTES(job->g.item_bytes, finish_bucket, job, bucket, scratch);
    else
        __atomic_store_n(job->lacks_memory, true, __ATOMIC_RELAXED);
    free(scratch);
}

/* Sets the shift and the parts, and returns how many counts they need. */
static int64_t choose_cut(group_job *job, int threads) {
    const so_grouping *g = &job->g;
    job->prefetches = prefetch_pays(g->keys, g->count, g->count, (int64_t)sizeof(index_t) + g->item_bytes);
    const bool is_scattered =
        job->prefetches && cut_into_parts(job, job->stretches) / job->stretches > CACHED_KEYS;
    if (is_scattered || cut_into_parts(job, threads) - g->groups > 2 * g->count)
        while (job->shift < MAX_BUCKET_BITS && g->groups >> job->shift > WANTED_BUCKETS)
            job->shift++;
    const int64_t counts = cut_into_parts(job, threads > 1 ? PARTS_PER_THREAD * threads : 1);
    return counts <= g->count / ENTRIES_PER_COUNT ? counts : cut_into_parts(job, threads);
}

static bool place_entries(const so_team *team, group_job *job, index_t *counts) {
    for (int64_t part = 0; part < job->parts; part++)
        job->places[part] = counts, counts += room_for_counts(job->windows[part]);
    job->ranges = smaller(task_count(2.0 * (double)(counts - job->places[0] + job->buckets)), job->buckets);
    job->starts[job->buckets] = (index_t)job->g.count;
    if (!team->run(count_task, job, job->parts) || !team->run(total_task, job, job->ranges))
        return false;
    for (int64_t range = 0, start = 0; range < job->ranges; range++) {
        const int64_t total = job->range_totals[range];
        job->range_totals[range] = start, start += total;
    }
    return team->run(starts_task, job, job->ranges) && team->run(place_task, job, job->parts);
}

/* For keys that never fall. */
static so_outcome keep_order(const so_team *team, const so_grouping *g) {
    index_t *indptr = g->indptr;
    indptr[0] = 0;
    if (find_ranks(team, g->keys, g->count, g->groups, indptr + 1) && g->values) {
        copy_bytes(team, g->values, g->count * g->item_bytes, g->grouped_values);
        g->others ? copy_bytes(team, g->others, g->count * (int64_t)sizeof(index_t), g->grouped_others)
                  : expand(team, g->row_starts, g->rows, g->grouped_others);
    }
    return SO_IN_ORDER;
}

static so_outcome group(const so_team *team, const so_grouping *g) {
    if (!g->count)
        return keep_order(team, g);
    window stretch_keys[MAX_TASKS], windows[MAX_TASKS];
    index_t *places[MAX_TASKS];
    int64_t range_totals[MAX_TASKS];
    bool lacks_memory = false, keys_fall = false;
    group_job job = {*g,
                     task_count(2.0 * (double)g->count),
                     stretch_keys,
                     .windows = windows,
                     .places = places,
                     .range_totals = range_totals,
                     .lacks_memory = &lacks_memory,
                     .keys_fall = &keys_fall};
    if (!team->run(find_window_task, &job, job.stretches))
        return SO_DONE;
    for (int64_t i = 0; i < job.stretches; i++)
        if (stretch_keys[i].first < 0 || stretch_keys[i].end > g->groups)
            return SO_BAD_KEY;
    if (!keys_fall)
        return keep_order(team, g);
    const int64_t counts = choose_cut(&job, team->size());
    job.buckets = ((g->groups - 1) >> job.shift) + 1;
    index_t *scratch = allocate(counts + (job.shift ? job.buckets + 1 : 0), sizeof(index_t));
    job.low_keys = job.shift ? allocate(g->count, sizeof *job.low_keys) : NULL;
    lacks_memory = !scratch || (job.shift && !job.low_keys);
    if (!lacks_memory) {
        job.starts = job.shift ? scratch + counts : g->indptr;
        if (place_entries(team, &job, scratch) && job.shift)
            team->run(bucket_task, &job, job.buckets);
        ((index_t *)g->indptr)[g->groups] = (index_t)g->count;
    }
    free(scratch);
    free(job.low_keys);
    return lacks_memory ? SO_NO_MEMORY : SO_DONE;
}
