// Attention with a learned bias from distance. A vector holds one number for each reader of a tile.
#pragma once
#include "batch.h"
#include "layers.h"

constexpr float SCORE_SCALE = 0.25;  // One over the root of a head's size.

// As network/embedding.py's pair_features.
inline void describe_pairs(const Batch &batch, const Group &group, const Tile &tile, Matrix &features) {
    auto token = [&](int t) { return batch.tokens + group.places[t] * batch.token_size; };
    Matrix columns;
    columns.shape(X + batch.x_size, LANES);
    for (int c = PLACED; c < X + batch.x_size; c++)
        for (int i = 0; i < LANES; i++) columns[c][i] = token(tile.readers[i])[c];
    for (int j = 0; j < tile.longest; j++) {
        float *source = token(tile.first_source + j);
        Vec placed = vec(columns[PLACED]) * source[PLACED], distance{};
        for (int c = X; c < X + batch.x_size; c++) {
            Vec offset = vec(columns[c]) - source[c];
            distance += offset * offset;
        }
        for (int i = 0; i < LANES; i++) distance[i] = std::sqrt(distance[i]);
        Vec *pair = (Vec *)features[tile.first_pair + j];
        pair[0] = logarithm(distance + 1e-3f) * placed;
        pair[1] = distance * placed;
        pair[2] = exponential(-10 * distance) * placed;
        pair[3] = smaller(larger(1e4f * (vec(columns[X]) - source[X]), splat(-1)), splat(1)) * placed;
        pair[4] = larger(1 - 1e4f * distance, Vec{}) * placed;
        pair[5] = placed;
        if (batch.period > 0) {
            Vec offset = vec(columns[X]) - source[X];
            offset -= (offset / batch.period + ROUNDER - ROUNDER) * batch.period;
            distance = larger(offset, -offset);
            pair[6] = logarithm(distance + 1e-3f) * placed;
            pair[7] = exponential(-10 * distance) * placed;
            pair[8] =
                smaller(larger(1e3f * offset, splat(-1)), splat(1)) * (1 - distance * (2 / batch.period)) * placed;
        }
    }
}

// One head's part of the readers' rows. Lanes without a reader are zero.
inline void gather(const Tile &tile, Matrix &from, int column, Vec *rows) {
    for (int i = 0; i < LANES; i++) rows[i] = i < tile.count ? vec(from[tile.readers[i]] + column) : Vec{};
}

inline void scatter(const Tile &tile, Vec *columns, Matrix &to, int column) {
    transpose(columns);
    for (int i = 0; i < tile.count; i++) vec(to[tile.readers[i]] + column) = columns[i];
}

// The sum of vectors[i] * numbers[i], in four chains that can overlap.
__attribute__((always_inline)) inline Vec combine(const Vec *vectors, const float *numbers) {
    Vec sums[4];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        sums[i % 4] = i < 4 ? vectors[i] * numbers[i] : sums[i % 4] + vectors[i] * numbers[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// For each source, the sum over a tile's readers; and for each reader, the sum over its sources.
inline void add_over_readers(const Vec *rows, float *weights, int sources, float *to, int step) {
    Vec held[LANES];
    std::copy_n(rows, LANES, held);
    for (int j = 0; j < sources; j++) vec(to + j * step) += combine(held, weights + j * LANES);
}

inline void sum_over_sources(float *weights, int sources, float *from, int step, Vec *columns) {
    Vec sums[LANES] = {};
    for (int j = 0; j < sources; j++)
#pragma GCC unroll 16
        for (int d = 0; d < LANES; d++) sums[d] += vec(weights + j * LANES) * from[j * step + d];
#pragma GCC unroll 16
    for (int d = 0; d < LANES; d++) columns[d] = sums[d];
}

inline void dot_with_sources(const Vec *rows, int sources, float *from, int step, float *products) {
    Vec columns[LANES];
    std::copy_n(rows, LANES, columns);
    transpose(columns);
    for (int j = 0; j < sources; j++) vec(products + j * LANES) = combine(columns, from + j * step);
}

// Calls action(f) for each feature of a pair, in loops that the compiler can unroll.
template <class Action>
void each_feature(int count, Action action) {
    for (int f = 0; f < PAIR_FEATURES; f++) action(f);
    if (count > PAIR_FEATURES)
        for (int f = 0; f < PERIODIC_FEATURES; f++) action(PAIR_FEATURES + f);
}

struct Attention {
    Parameter distance;
    Matrix weights;

    void forward(const Tile &tile, int head, Matrix &qkv, Matrix &features, Matrix &attended) {
        int width = attended.columns, column = head * LANES, step = qkv.columns, sources = tile.longest;
        int count = features.columns / LANES;
        float *keys = qkv[tile.first_source] + width + column, *slopes = distance.value + head * count;
        float *shares = shares_of(tile, head, width);
        Vec rows[LANES], highest = splat(-INFINITY), sum{};
        gather(tile, qkv, column, rows);
        dot_with_sources(rows, sources, keys, step, shares);
        for (int j = 0; j < sources; j++) {
            Vec score = vec(shares + j * LANES) * SCORE_SCALE, *pair = (Vec *)features[tile.first_pair + j];
            each_feature(count, [&](int f) { score += pair[f] * slopes[f]; });
            vec(shares + j * LANES) = score = j < tile.seen ? score : splat(-INFINITY);
            highest = larger(highest, score);
        }
        for (int j = 0; j < sources; j++)
            sum += vec(shares + j * LANES) = exponential(vec(shares + j * LANES) - highest);
        Vec inverse = 1 / sum;
        for (int j = 0; j < sources; j++) vec(shares + j * LANES) *= inverse;
        sum_over_sources(shares, sources, keys + width, step, rows);
        scatter(tile, rows, attended, column);
    }

    void backward(const Tile &tile, int head, Matrix &qkv, Matrix &features, Matrix &d_attended, Matrix &d_qkv) {
        int width = d_attended.columns, column = head * LANES, step = qkv.columns, sources = tile.longest;
        float *keys = qkv[tile.first_source] + width + column, *d_keys = d_qkv[tile.first_source] + width + column;
        float *shares = shares_of(tile, head, width), *d_scores = packed_left.shape(sources, LANES)[0];
        int count = features.columns / LANES;
        Vec rows[LANES], mean{}, d_slopes[PAIR_FEATURES + PERIODIC_FEATURES] = {};
        gather(tile, d_attended, column, rows);
        add_over_readers(rows, shares, sources, d_keys + width, step);
        dot_with_sources(rows, sources, keys + width, step, d_scores);
        for (int j = 0; j < sources; j++) mean += vec(shares + j * LANES) * vec(d_scores + j * LANES);
        for (int j = 0; j < sources; j++) {
            Vec d_score = vec(shares + j * LANES) * (vec(d_scores + j * LANES) - mean);
            Vec *pair = (Vec *)features[tile.first_pair + j];
            each_feature(count, [&](int f) { d_slopes[f] += pair[f] * d_score; });
            vec(d_scores + j * LANES) = d_score * SCORE_SCALE;
        }
        each_feature(count, [&](int f) { distance.gradient[head * count + f] += total(d_slopes[f]); });
        gather(tile, qkv, column, rows);
        add_over_readers(rows, d_scores, sources, d_keys, step);
        sum_over_sources(d_scores, sources, keys, step, rows);
        scatter(tile, rows, d_qkv, column);
    }

    float *shares_of(const Tile &tile, int head, int width) {
        return weights[tile.first_pair * (width / LANES) + head * tile.longest];
    }
};
