/* An unsorted index, without grouping it. Each of a fixed number of parts reduces its share of the rows into
 * a table of its own, and the tables are merged in order. If there are more threads than parts, several
 * share each table. */
#pragma once

#include "common/carries.h"
#include "common/scratch.h"
#include "shares.h"

enum {
    /* More parts use more cores, but each must clear and merge a table. */
    MAX_PARTS = 32,
    /* So a part needs about this many rows for each group. */
    PART_DENSITY = 4,
    /* Beside rows of more than a cache line grouping is cheap, and is preferred to fewer parts than this. */
    ENOUGH_PARTS = 8,
    /* Between two questions about Ctrl-C. */
    POLLED_ITEMS = 1 << 20,
    /* Rows between the prefetch of a group's place in the table and its use. */
    GROUPS_AHEAD = 64,
};

typedef struct {
    so_group_reduction r;
    so_index index;
    int64_t parts, shares, merge_tasks;
    const so_team *team;
    real_t *tables;  /* [parts - IN_RESULT][table_items]: sums, or keys */
    index_t *counts; /* [parts][count_items], unless it is a plain sum */
    index_t *argmax,
        *argmax_tables; /* The result, which the first part uses, or NULL; [parts - 1][table_items] */
    char *carried;      /* Room for the groups that each task draws: see carries.h. */
} accumulate_job;

/* Unless it must be rounded, the first table is the result itself. */
enum { IN_RESULT = !IS_HALF };

/* Both are padded, so that parts share no cache line. */
STAGE int64_t table_items(const so_group_reduction *r) {
    return round_up(r->groups * r->width, CACHE_LINE / REAL_BYTES);
}
STAGE int64_t count_items(const so_group_reduction *r) {
    return r->reduce == SO_GROUP_SUM ? 0 : round_up(r->groups, CACHE_LINE / sizeof(index_t));
}

STAGE real_t *table_of(const accumulate_job *job, int64_t part) {
    return part < IN_RESULT ? job->r.out : job->tables + (part - IN_RESULT) * table_items(&job->r);
}

STAGE index_t *argmax_of(const accumulate_job *job, int64_t part) {
    return part && job->argmax ? job->argmax_tables + (part - 1) * table_items(&job->r) : job->argmax;
}

STAGE double row_cycles(const so_group_reduction *r) { return 3 + 2 * (double)r->width / LANES; }

static int64_t part_count(const so_group_reduction *r, bool has_argmax) {
    const int64_t argmax_bytes = has_argmax ? sizeof(index_t) : 0;
    const int64_t room = scratch_limit(r->groups * r->width * ((int64_t)sizeof(stored_t) + argmax_bytes)) +
                         table_items(r) * (IN_RESULT * REAL_BYTES + argmax_bytes);
    const int64_t fitting =
        room / (table_items(r) * (REAL_BYTES + argmax_bytes) + count_items(r) * (int64_t)sizeof(index_t));
    const int64_t wanted = smaller(task_count((double)r->rows * row_cycles(r)), MAX_PARTS);
    const int64_t parts = smaller(smaller(wanted, fitting), larger(r->rows / (PART_DENSITY * r->groups), 1));
    if (r->width * REAL_BYTES > CACHE_LINE && parts < smaller(wanted, ENOUGH_PARTS))
        return 0;
    return parts > 1 ? parts - parts % 2 : parts;
}

STAGE vec joined(bool extreme, vec held, vec later) {
    return extreme ? larger_key(held, later) : held + later;
}

/* Joins later keys to those that are held. An entry of -1 stands for no row yet. */
STAGE vec join_entries(vec held, entry_vec *entries, vec later, const entry_vec *later_entries) {
    const ivec wins = beats(later, held);
    replace_entries(entries, wins | __builtin_convertvector(*entries < 0, ivec), later_entries);
    return SELECT(wins, later, held);
}

STAGE void take_lanes(bool extreme, ivec bits, real_t *table, index_t *argmax, int64_t at, int64_t row,
                      const stored_t *source, int64_t count) {
    const vec x = load_some(source, count), held = load_some_reals(table + at, count);
    if (extreme && argmax) {
        entry_vec entries, entry = (entry_vec){0} + (index_t)row;
        load_entries(&entries, argmax + at, count);
        store_some_reals(table + at, join_entries(held, &entries, flipped(x, bits), &entry), count);
        store_entries(argmax + at, &entries, count);
    } else {
        store_some_reals(table + at, joined(extreme, held, extreme ? flipped(x, bits) : x), count);
    }
}

/* The rows that a task takes next. The groups go on beyond them, for prefetching. */
typedef struct {
    int64_t count;
    bool are_consecutive;
    index_t rows[LISTED_POSITIONS], groups[LISTED_POSITIONS + GROUPS_AHEAD];
} row_list;

STAGE void copy_groups(so_index index, int64_t first, int64_t count, index_t *groups) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        groups[i] = (index_t)group_of(index, first + i);
}

/* Lists the share's next rows in [*begin, end), and advances `begin`. */
KERNEL void list_rows(const accumulate_job *job, share s, int64_t *begin, int64_t end, row_list *list) {
    const so_group_reduction *r = &job->r;
    const so_index index = job->index;
    const int64_t first = *begin;
    int64_t known;
    list->are_consecutive = s.count == 1;
    if (list->are_consecutive) {
        list->count = smaller(LISTED_POSITIONS, end - first), *begin += list->count;
        known = smaller(list->count + GROUPS_AHEAD, r->rows - first);
#pragma omp simd
        for (int i = 0; i < LISTED_POSITIONS; i++)
            list->rows[i] = (index_t)((uint64_t)first + (uint64_t)i);
        index.is_64_bit ? copy_groups((so_index){index.data, true}, first, known, list->groups)
                        : copy_groups((so_index){index.data, false}, first, known, list->groups);
    } else {
        known = list->count =
            list_owned(index, (updates){r->src, r->stride, r->width}, begin, end, s, list->rows);
        for (int64_t i = 0; i < known; i++)
            list->groups[i] = (index_t)group_of(index, list->rows[i]);
    }
    memset(list->groups + known, 0, (size_t)(list->count + GROUPS_AHEAD - known) * sizeof *list->groups);
}

STAGE void take_rows(const accumulate_job *job, bool extreme, int64_t width, int64_t part,
                     const row_list *list) {
    const so_group_reduction r = job->r;
    const ivec bits = key_bits(&r);
    const int64_t whole = width - width % LANES;
    /* Rows that were picked out have been prefetched. */
    const int64_t stream_ahead = list->are_consecutive * STREAM_AHEAD_BYTES;
    real_t *table = table_of(job, part);
    index_t *counts = job->counts + part * count_items(&r), *argmax = extreme ? argmax_of(job, part) : NULL;
    for (int64_t i = 0, count = list->count; i < count; i++) {
        const int64_t row = list->rows[i], at = list->groups[i] * width;
        const stored_t *source = (const stored_t *)r.src + row * r.stride;
        __builtin_prefetch(table + list->groups[i + GROUPS_AHEAD] * width);
        if (argmax)
            __builtin_prefetch(argmax + list->groups[i + GROUPS_AHEAD] * width);
        if (extreme || r.reduce != SO_GROUP_SUM)
            counts[list->groups[i]]++;
        for (int64_t column = 0; column < whole; column += LANES) {
            __builtin_prefetch((const char *)(source + column) + stream_ahead);
            take_lanes(extreme, bits, table, argmax, at + column, row, source + column, LANES);
        }
        if (whole < width)
            take_lanes(extreme, bits, table, argmax, at + whole, row, source + whole, width - whole);
    }
}

/* Sums of single numbers, where the general loop's tests would cost as much as the work. */
STAGE void add_numbers(const accumulate_job *job, so_index index, int64_t part, int64_t begin, int64_t end) {
    const int64_t stride = job->r.stride;
    const stored_t *source = job->r.src;
    real_t *table = table_of(job, part);
    _Pragma("GCC unroll 4") for (int64_t row = begin; row < end; row++) table[group_of(index, row)] +=
        load_one(source + row * stride);
}

STAGE void take_rows_of_width(const accumulate_job *job, bool extreme, int64_t part, const row_list *list) {
    const int64_t width = job->r.width;
    if (width == 1)
        take_rows(job, extreme, 1, part, list);
    else if (width == LANES)
        take_rows(job, extreme, LANES, part, list);
    else
        take_rows(job, extreme, width, part, list);
}

/* Takes the share's rows in [begin, end). */
KERNEL void take_share(const accumulate_job *job, int64_t part, share s, int64_t begin, int64_t end) {
    const so_group_reduction *r = &job->r;
    if (r->width == 1 && s.count == 1 && r->reduce == SO_GROUP_SUM &&
        r->groups * REAL_BYTES <= CACHED_BYTES) {
        job->index.is_64_bit ? add_numbers(job, (so_index){job->index.data, true}, part, begin, end)
                             : add_numbers(job, (so_index){job->index.data, false}, part, begin, end);
        return;
    }
    for (row_list list; begin < end;) {
        list_rows(job, s, &begin, end, &list);
        is_extreme(r->reduce) ? take_rows_of_width(job, true, part, &list)
                              : take_rows_of_width(job, false, part, &list);
    }
}

static void clear_groups(const accumulate_job *job, int64_t part, int64_t first, int64_t groups) {
    const so_group_reduction *r = &job->r;
    const int64_t items = groups * r->width;
    const vec start = is_extreme(r->reduce) ? LOWEST_KEY : splat(0);
    real_t *table = table_of(job, part) + first * r->width;
    for (int64_t i = 0; i + LANES <= items; i += LANES)
        store_real(table + i, start);
    if (items % LANES)
        store_real_first(table + items - items % LANES, start, items % LANES);
    if (job->argmax)
        memset(argmax_of(job, part) + first * r->width, -1, (size_t)items * sizeof(index_t));
    if (count_items(r))
        memset(job->counts + part * count_items(r) + first, 0, (size_t)groups * sizeof(index_t));
}

/* The most groups that a task draws. */
STAGE int64_t drawn_groups(const so_group_reduction *r, int64_t parts) {
    return is_extreme(r->reduce) ? 0 : most_drawn(ceil_div(r->rows, parts), r->groups);
}

static void part_task(const void *job_, int64_t task) {
    const accumulate_job *job = job_;
    const so_group_reduction *r = &job->r;
    const share s = share_of_task(task, job->shares);
    const int64_t part = task / job->shares, end = part_start(r->rows, job->parts, part + 1);
    for (int64_t group = 0; group < r->groups; group += OWNED_BLOCK)
        if (owns(s, group))
            clear_groups(job, part, group, smaller(OWNED_BLOCK, r->groups - group));
    const int64_t drawn = drawn_groups(r, job->parts), step = ceil_div(POLLED_ITEMS, r->width);
    carries c = start_carries(job->carried + task * drawn * drawn_row_bytes(r->width), drawn, r->width);
    int64_t row = part_start(r->rows, job->parts, part);
    for (int64_t poll_at = row + step, carry_at = drawn ? row + LONGEST_CHAIN : end;;) {
        const int64_t stop = smaller(smaller(poll_at, carry_at), end);
        take_share(job, part, s, row, stop);
        row = stop;
        if (row == end || (row == poll_at && (poll_at += step, job->team->interrupted())))
            break;
        if (!LIMITS_CHAINS || row < carry_at)
            continue;
        for (int draw = 0; draw < DRAWS; draw++) {
            const int64_t group = group_of(job->index, row - LONGEST_CHAIN + drawn_term(row, draw));
            if (owns(s, group))
                carry_row(&c, table_of(job, part), group, 0);
        }
        carry_at += LONGEST_CHAIN;
    }
    settle_carries(&c, table_of(job, part));
}

/* `sizes` holds the number of rows in each lane's group. */
STAGE void merge_lanes(const accumulate_job *job, int64_t at, vec sizes, int64_t count) {
    const bool extreme = is_extreme(job->r.reduce);
    vec x = load_some_reals(table_of(job, 0) + at, count);
    for (int64_t part = 1; part < job->parts; part++) {
        const vec later = load_some_reals(table_of(job, part) + at, count);
        if (job->argmax) {
            entry_vec entries, later_entries;
            load_entries(&entries, job->argmax + at, count);
            load_entries(&later_entries, argmax_of(job, part) + at, count);
            x = join_entries(x, &entries, later, &later_entries);
            store_entries(job->argmax + at, &entries, count);
        } else {
            x = joined(extreme, x, later);
        }
    }
    if (extreme)
        x = SELECT(sizes > 0, flipped(x, key_bits(&job->r)), splat(0));
    else if (IS_FLOAT && job->r.reduce == SO_GROUP_MEAN)
        x /= SELECT(sizes > 0, sizes, splat(1));
    store_as(job->r.out, at, x, count, false);
}

STAGE real_t group_size(const accumulate_job *job, int64_t group) {
    int64_t size = 0;
    for (int64_t part = 0; job->r.reduce != SO_GROUP_SUM && part < job->parts; part++)
        size += job->counts[part * count_items(&job->r) + group];
    return (real_t)size;
}

static void merge_task(const void *job_, int64_t task) {
    const accumulate_job job = *(const accumulate_job *)job_;
    const int64_t width = job.r.width, end = part_start(job.r.groups, job.merge_tasks, task + 1);
    int64_t group = part_start(job.r.groups, job.merge_tasks, task);
    for (; width == 1 && group + LANES <= end; group += LANES) {
        real_t sizes[LANES];
        for (int64_t lane = 0; lane < LANES; lane++)
            sizes[lane] = group_size(&job, group + lane);
        merge_lanes(&job, group, load_real(sizes), LANES);
    }
    for (; group < end; group++) {
        const vec sizes = splat(group_size(&job, group));
        int64_t column = 0;
        for (; column + LANES <= width; column += LANES)
            merge_lanes(&job, group * width + column, sizes, LANES);
        if (column < width)
            merge_lanes(&job, group * width + column, sizes, width - column);
    }
}

static bool accumulate(const so_team *team, const so_group_reduction *r, so_index index, int64_t parts,
                       void *argmax) {
    const int64_t shares = share_count(team, parts, task_count((double)r->rows * row_cycles(r)), r->groups);
    const accumulate_job job = {
        .r = *r,
        .index = index,
        .parts = parts,
        .shares = shares,
        .merge_tasks = task_count((double)(parts * r->groups) * row_cycles(r)),
        .team = team,
        .tables = allocate(parts - IN_RESULT, table_items(r) * REAL_BYTES),
        .counts = allocate(parts, count_items(r) * (int64_t)sizeof(index_t)),
        .argmax = argmax,
        .argmax_tables = allocate(argmax ? parts - 1 : 0, table_items(r) * (int64_t)sizeof(index_t)),
        .carried = allocate(parts * shares * drawn_groups(r, parts), drawn_row_bytes(r->width)),
    };
    const bool has_memory = job.tables && job.counts && job.argmax_tables && job.carried;
    const bool is_final = parts == IN_RESULT && r->reduce == SO_GROUP_SUM;
    if (has_memory && team->run(part_task, &job, parts * job.shares) && !is_final)
        team->run(merge_task, &job, job.merge_tasks);
    free(job.tables);
    free(job.counts);
    free(job.argmax_tables);
    free(job.carried);
    return has_memory;
}
