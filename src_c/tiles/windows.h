/* Packs a panel straight from an image, as `pack` would from the matrix of its windows.
 *
 * Each lane is a window, and each row of the panel a channel and a tap of the kernel. Lanes whose tap falls
 * in the padding are loaded like the others, and then cleared, wherever that stays between the image's first
 * item and its last. */
#pragma once

#include "common/look_up.h"
#include "panels.h"

/* Channels between a prefetch and its use. */
enum { CHANNELS_AHEAD = 8 };

/* Where a vector of windows begin, which may be in the padding. Lanes beyond the last window repeat it. */
typedef struct {
    ivec y, x;
    int64_t offset[LANES], lowest, highest;
    int spacing; /* 1 or 2 if all offsets are that far apart, and otherwise 0. */
} window_corners;

static void find_corners(const so_windows *windows, panel_span span, window_corners *corners) {
    const so_window_axis down = windows->down, across = windows->across;
    int64_t row = span.first / across.outputs, column = span.first % across.outputs;
    const int64_t step = across.step * across.stride;
    for (int64_t first = 0; first < span.width; first += LANES, corners++) {
        bool is_even = step == 1 || step == 2;
        corners->lowest = INT64_MAX, corners->highest = INT64_MIN;
        for (int i = 0; i < LANES; i++) {
            const int64_t y = row * down.step - down.padding, x = column * across.step - across.padding;
            const int64_t offset = corners->offset[i] = y * down.stride + x * across.stride;
            corners->y[i] = (lane_int)y, corners->x[i] = (lane_int)x;
            corners->lowest = smaller(corners->lowest, offset),
            corners->highest = larger(corners->highest, offset);
            is_even &= first + i >= span.width || offset == corners->offset[0] + i * step;
            if (first + i + 1 < span.width && ++column == across.outputs)
                column = 0, row++;
        }
        corners->spacing = is_even ? (int)step : 0;
        if (is_even)
            corners->highest = corners->offset[0] + step * LANES - 1;
    }
}

/* Where a row of the panel reads, from the corner of each window. */
typedef struct {
    int64_t shift;
    lane_int y, x;
} tap;

/* Lists the rows from `first` on. */
static void list_taps(const so_windows *windows, int64_t channel_stride, int64_t first, int64_t count,
                      tap *taps) {
    const so_window_axis down = windows->down, across = windows->across;
    int64_t channel = first / across.taps / down.taps, tap_y = first / across.taps % down.taps,
            tap_x = first % across.taps;
    for (int64_t row = 0; row < count; row++) {
        const int64_t y = tap_y * down.dilation, x = tap_x * across.dilation;
        taps[row] =
            (tap){channel * channel_stride + y * down.stride + x * across.stride, (lane_int)y, (lane_int)x};
        if (++tap_x == across.taps && (tap_x = 0, ++tap_y == down.taps))
            tap_y = 0, channel++;
    }
}

/* A band's rows of the matrix of windows. */
typedef struct {
    const stored_t *image;
    int64_t channel_stride, last_item;
    lane_int height, width;
    const tap *taps;
    int64_t rows, kernel_taps; /* A channel has that many rows. */
    int vectors;               /* In a row of the panel. */
} band_windows;

STAGE ivec lanes_inside(const band_windows *band, const window_corners *corners, tap at) {
    const ivec y = corners->y + at.y, x = corners->x + at.x;
    return (y >= 0) & (y < band->height) & (x >= 0) & (x < band->width);
}

/* A lane in the padding gets the image's first item. */
STAGE void safe_offsets(const window_corners *corners, tap at, ivec is_inside, int64_t offsets[LANES]) {
    UNROLL for (int i = 0; i < LANES; i++) offsets[i] = (corners->offset[i] + at.shift) & is_inside[i];
}

KERNEL vec load_safely(const band_windows *band, const window_corners *corners, const tap *at) {
    int64_t offsets[LANES];
    safe_offsets(corners, *at, lanes_inside(band, corners, *at), offsets);
    return look_up(band->image, offsets, sizeof *offsets);
}

#define EVEN(lane, unused) (2 * (lane))

STAGE vec load_spaced(const stored_t *image, int64_t shift, const window_corners *corners, int spacing) {
    if (!spacing)
        return look_up(image + shift, corners->offset, sizeof *corners->offset);
    const stored_t *source = image + (corners->offset[0] + shift);
    return spacing == 1 ? load(source) : SHUFFLE(load(source), load(source + LANES), EVEN, 0);
}

STAGE void copy_rows(const band_windows *shared, const window_corners *vector, int spacing, vec *target) {
    const band_windows band = *shared;
    const window_corners corners = *vector;
    for (const tap *at = band.taps; at < band.taps + band.rows; at++, target += band.vectors) {
        const bool is_safe = corners.lowest + at->shift >= 0 && corners.highest + at->shift <= band.last_item;
        const vec items = UNLIKELY(!is_safe) ? load_safely(shared, vector, at)
                                             : load_spaced(band.image, at->shift, &corners, spacing);
        *target = (vec)((ivec)items & lanes_inside(&band, &corners, *at));
    }
}

/* The general way, which needs all of the band's taps listed. */
KERNEL void pack_by_rows(const band_windows *band, const window_corners *corners, vec *target) {
    corners->spacing == 1   ? copy_rows(band, corners, 1, target)
    : corners->spacing == 2 ? copy_rows(band, corners, 2, target)
                            : copy_rows(band, corners, 0, target);
}

/* How many of the band's rows have the tap of that one, which is among the first channel's worth. */
STAGE int64_t channels_of(const band_windows *band, int64_t row) {
    return band->rows / band->kernel_taps + (row < band->rows % band->kernel_taps);
}

STAGE void copy_channels(const band_windows band, const window_corners corners, int spacing, vec *target) {
    for (int64_t row = 0; row < band.kernel_taps; row++, target += band.vectors) {
        const ivec is_inside = lanes_inside(&band, &corners, band.taps[row]);
        int64_t shift = band.taps[row].shift;
        for (int64_t c = 0, count = channels_of(&band, row); c < count; c++, shift += band.channel_stride) {
            __builtin_prefetch(band.image + (corners.highest + shift + CHANNELS_AHEAD * band.channel_stride));
            target[c * band.kernel_taps * band.vectors] =
                (vec)((ivec)load_spaced(band.image, shift, &corners, spacing) & is_inside);
        }
    }
}

/* For many channels, which share each tap's mask, if every load is safe. */
KERNEL void pack_by_taps(const band_windows *band, const window_corners *corners, vec *target) {
    corners->spacing == 1   ? copy_channels(*band, *corners, 1, target)
    : corners->spacing == 2 ? copy_channels(*band, *corners, 2, target)
                            : copy_channels(*band, *corners, 0, target);
}

/* For contiguous channels, of which each tap has at least LANES. The last square overlaps the one before. */
KERNEL void pack_by_squares(const band_windows band, const window_corners *corners, vec *target) {
    for (int64_t row = 0; row < band.kernel_taps; row++, target += band.vectors) {
        const ivec is_inside = lanes_inside(&band, corners, band.taps[row]);
        int64_t offsets[LANES];
        safe_offsets(corners, band.taps[row], is_inside, offsets);
        for (int64_t next = 0, count = channels_of(&band, row); next < count; next += LANES) {
            const int64_t c = smaller(next, count - LANES);
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = load(band.image + offsets[i] + c);
            transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) target[(c + i) * band.kernel_taps * band.vectors] =
                (vec)((ivec)square[i] & is_inside);
        }
    }
}

/* Packs the rows from `first` to `end` of the matrix of windows. */
static void pack_windows(so_strided image, const so_windows *windows, const window_corners *corners,
                         int64_t first, int64_t end, panel_span span, vec *panel) {
    const so_window_axis down = windows->down, across = windows->across;
    const int64_t rows = end - first, kernel_taps = down.taps * across.taps;
    const int64_t last_item = (windows->channels - 1) * image.row + (down.size - 1) * down.stride +
                              (across.size - 1) * across.stride;
    const int64_t lowest_shift = first / kernel_taps * image.row;
    const int64_t highest_shift = (end - 1) / kernel_taps * image.row +
                                  (down.taps - 1) * down.dilation * down.stride +
                                  (across.taps - 1) * across.dilation * across.stride;
    const bool has_many_channels = rows >= LANES * kernel_taps;
    tap taps[MAX_BAND];
    const band_windows band = {image.data, image.row, last_item,   (lane_int)down.size, (lane_int)across.size,
                               taps,       rows,      kernel_taps, span.vectors};
    int64_t listed = has_many_channels ? kernel_taps : rows;
    list_taps(windows, image.row, first, listed, taps);
    for (int v = 0; v < span.vectors; v++, corners++) {
        if (has_many_channels && image.row == 1) {
            pack_by_squares(band, corners, panel + v);
        } else if (has_many_channels && corners->lowest + lowest_shift >= 0 &&
                   corners->highest + highest_shift <= last_item) {
            pack_by_taps(&band, corners, panel + v);
        } else {
            if (listed < rows)
                list_taps(windows, image.row, first, listed = rows, taps);
            pack_by_rows(&band, corners, panel + v);
        }
    }
}
