/* Packs a panel straight from an image, as `pack` would from the matrix of its windows. Each lane is a
 * window. */
#pragma once

#include "common/look_up.h"
#include "panels.h"

/* Channels between a prefetch and its use. */
enum { CHANNELS_AHEAD = 8 };

/* Where the windows of a panel begin, which may be in the padding. Lanes beyond the last window stay outside
 * the image for every tap. */
typedef struct {
    ivec y[PANEL_VECTORS], x[PANEL_VECTORS];
    int64_t offset[PANEL_VECTORS][LANES];
    bool is_run[PANEL_VECTORS]; /* Whether a vector's offsets are consecutive. */
} window_corners;

static void find_corners(const so_windows *windows, panel_span span, window_corners *corners) {
    const so_window_axis down = windows->down, across = windows->across;
    int64_t row = span.first / across.outputs, column = span.first % across.outputs;
    for (int v = 0; v < span.vectors; v++) {
        corners->is_run[v] = true;
        for (int i = 0; i < LANES; i++) {
            const bool exists = v * LANES + i < span.width;
            const int64_t y = row * down.step - down.padding, x = column * across.step - across.padding;
            corners->y[v][i] = (lane_int)(exists ? y : down.size), corners->x[v][i] = (lane_int)x;
            corners->offset[v][i] = exists ? y * down.stride + x * across.stride : 0;
            corners->is_run[v] &= !exists || corners->offset[v][i] == corners->offset[v][0] + i;
            if (++column == across.outputs)
                column = 0, row++;
        }
    }
}

/* What one tap of the kernel reads of each channel, for a vector of windows. */
typedef struct {
    ivec is_inside;
    int64_t shift; /* From a corner's offset. */
    const int64_t *corners;
} tap_lanes;

STAGE tap_lanes lanes_of(const so_windows *windows, const window_corners *corners, int64_t dy, int64_t dx,
                         int v) {
    const ivec y = corners->y[v] + (lane_int)dy, x = corners->x[v] + (lane_int)dx;
    return (tap_lanes){(y >= 0) & (y < (lane_int)windows->down.size) & (x >= 0) &
                           (x < (lane_int)windows->across.size),
                       dy * windows->down.stride + dx * windows->across.stride, corners->offset[v]};
}

/* A lane in the padding reads the channel's first item. */
STAGE void safe_offsets(tap_lanes lanes, int64_t offsets[LANES]) {
    UNROLL for (int i = 0; i < LANES; i++) offsets[i] = (lanes.corners[i] + lanes.shift) & lanes.is_inside[i];
}

/* Some channels of an image, and the vectors of the panel that they go to. */
typedef struct {
    const stored_t *first;
    int64_t count, stride;
    vec *target;
    int64_t target_step;
} channel_run;

STAGE void copy_runs(channel_run channels, tap_lanes lanes) {
    const stored_t *source = channels.first + (lanes.corners[0] + lanes.shift);
    for (int64_t c = 0; c < channels.count; c++) {
        __builtin_prefetch(source + (c + CHANNELS_AHEAD) * channels.stride + LANES - 1);
        channels.target[c * channels.target_step] =
            (vec)((ivec)load(source + c * channels.stride) & lanes.is_inside);
    }
}

KERNEL void gather_lanes(channel_run channels, tap_lanes lanes) {
    int64_t offsets[LANES];
    safe_offsets(lanes, offsets);
    for (int64_t c = 0; c < channels.count; c++) {
        const stored_t *source = channels.first + c * channels.stride;
        __builtin_prefetch(source + CHANNELS_AHEAD * channels.stride + offsets[LANES / 2]);
        channels.target[c * channels.target_step] =
            (vec)((ivec)look_up(source, offsets, sizeof *offsets) & lanes.is_inside);
    }
}

/* For at least LANES channels that are contiguous. The last square overlaps the one before. */
KERNEL void transpose_lanes(channel_run channels, tap_lanes lanes) {
    int64_t offsets[LANES];
    safe_offsets(lanes, offsets);
    for (int64_t next = 0; next < channels.count; next += LANES) {
        const int64_t c = smaller(next, channels.count - LANES);
        vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] = load(channels.first + offsets[i] + c);
        transpose(square);
        UNROLL for (int i = 0; i < LANES; i++) channels.target[(c + i) * channels.target_step] =
            (vec)((ivec)square[i] & lanes.is_inside);
    }
}

/* Packs the rows from `first` to `end` of the matrix of windows. */
KERNEL void pack_windows(so_strided image, const so_windows *windows, const window_corners *corners,
                         int64_t first, int64_t end, panel_span span, vec *panel) {
    const so_window_axis down = windows->down, across = windows->across;
    const int64_t taps = down.taps * across.taps;
    /* A run is loaded whole, lanes in the padding too, so it must lie between the image's first item and its
     * last. */
    const int64_t last_item = (windows->channels - 1) * image.row + (down.size - 1) * down.stride +
                              (across.size - 1) * across.stride;
    int64_t channel = first / taps, tap_y = first % taps / across.taps, tap_x = first % across.taps;
    const int64_t fewest = (end - first) / taps, with_one_more = (end - first) % taps;
    for (int64_t row = 0; row < smaller(taps, end - first); row++) {
        const int64_t count = fewest + (row < with_one_more), start = channel * image.row;
        for (int v = 0; v < span.vectors; v++) {
            const channel_run channels = {(const stored_t *)image.data + start, count, image.row,
                                          panel + row * span.vectors + v, taps * span.vectors};
            const tap_lanes lanes =
                lanes_of(windows, corners, tap_y * down.dilation, tap_x * across.dilation, v);
            const int64_t lowest = start + lanes.corners[0] + lanes.shift;
            if (corners->is_run[v] && lowest >= 0 &&
                lowest + (count - 1) * image.row + LANES - 1 <= last_item)
                copy_runs(channels, lanes);
            else if (image.row == 1 && count >= LANES)
                transpose_lanes(channels, lanes);
            else
                gather_lanes(channels, lanes);
        }
        if (++tap_x == across.taps && (tap_x = 0, ++tap_y == down.taps))
            tap_y = 0, channel++;
    }
}
