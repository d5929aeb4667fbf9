// What Python hands over, and the group of rows that is being worked on.
#pragma once
#include "vectors.h"

// As in layout.py, training/batches.py and network/constants.py.
enum TokenColumn { VAR, ROLE, LABEL, STAGE, PLACED, SPREAD, VALUE, X };
enum TargetColumn { LOW, WIDTH, BOUNDED, TRUE_LABEL, WEIGHT, TARGET_COLUMNS };
constexpr int PAIR_FEATURES = 6, PERIODIC_FEATURES = 3, SKIP_LAYERS = 2;
constexpr double SMALLEST_SCALE = 2e-4, LARGEST_SCALE = 20;

struct Sizes {
    int rows, sources, queries, token_size, x_size, features, labels, prior_labels, layers, heads, hidden, components;
    int carried;  // So many of a query's first features join attention's averages.

    int skips() const { return SKIP_LAYERS * heads + carried; }
};

struct Batch : Sizes {
    float *tokens, *embedding_inputs, *targets, *traits, period;

    int pair_features() const { return PAIR_FEATURES + (period > 0) * PERIODIC_FEATURES; }
};

// Sixteen tokens of one row that attend together. A row's sources are in order of stage, so each sees a prefix.
struct Tile {
    int readers[LANES], count, first_source, longest;
    Ints seen;
    int first_pair;
};

// A few rows, small enough to stay in the processor's cache: all their sources, then all their queries.
// Queries without weight, and sources that no query sees, are left out.
struct Group {
    std::vector<int> places;  // Each token's place in the batch, or -1 for padding.
    std::vector<Tile> tiles, query_tiles;
    Span all, queries;
    int pairs;

    // Takes rows from `row` on, and returns the first that it left.
    int fill(const Batch &batch, int row, size_t tokens) {
        std::vector<int> asked, first_source{0}, first_query{0};
        auto stage = [&](int place) { return batch.tokens[place * batch.token_size + STAGE]; };
        places.clear(), tiles.clear(), query_tiles.clear(), pairs = 0;
        for (; row < batch.rows && places.size() + asked.size() < tokens; row++) {
            int start = row * (batch.sources + batch.queries);
            float latest = -1;
            for (int q = 0; q < batch.queries; q++)
                if (batch.targets[(row * batch.queries + q) * TARGET_COLUMNS + WEIGHT] > 0) {
                    asked.push_back(start + batch.sources + q);
                    latest = std::max(latest, stage(asked.back()));
                }
            for (int s = start; s < start + batch.sources && stage(s) <= latest; s++) places.push_back(s);
            first_source.push_back(places.size()), first_query.push_back(asked.size());
        }
        places.resize(queries.first = round_up(places.size(), 4), -1);
        places.insert(places.end(), asked.begin(), asked.end());
        places.resize(queries.end = round_up(places.size(), 4), -1);
        all = {0, queries.end};

        for (size_t r = 0; r + 1 < first_source.size(); r++) {
            auto first = places.begin() + first_source[r], end = places.begin() + first_source[r + 1];
            std::vector<std::pair<int, int>> readers;
            auto add = [&](int token) {
                auto visible = [&](int source) { return stage(source) <= stage(places[token]); };
                readers.push_back({std::partition_point(first, end, visible) - first, token});
            };
            for (int q = first_query[r]; q < first_query[r + 1]; q++) add(queries.first + q);
            cut(readers, first_source[r], query_tiles);
            for (int s = first_source[r]; s < first_source[r + 1]; s++) add(s);
            cut(readers, first_source[r], tiles);
        }
        return row;
    }

    // Readers that see about as many sources share a tile.
    void cut(std::vector<std::pair<int, int>> &readers, int first_source, std::vector<Tile> &into) {
        std::sort(readers.rbegin(), readers.rend());
        for (int start = 0, count = readers.size(); start < count; start += LANES) {
            Tile tile{{}, std::min(LANES, count - start), first_source, readers[start].first, {}, pairs};
            for (int i = 0; i < LANES; i++) {
                auto [seen, token] = readers[std::min(start + i, count - 1)];
                tile.readers[i] = token, tile.seen[i] = seen;
            }
            pairs += tile.longest;
            into.push_back(tile);
        }
    }
};
