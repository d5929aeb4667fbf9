// The loss of a batch and its gradient, a few rows at a time. It mirrors the torch network in network/.
#include "attention.h"
#include "likelihood.h"

constexpr int GROUP_TOKENS = 100;

struct Block {
    Linear qkv, out, up, down;
    Attention attention;
    Norm before_attention, before_mlp;
    Matrix projected, attended, raised, gated;
};

struct Network {
    Batch batch;
    int width, hidden;
    Group group;
    Linear expand, mix, head_hidden, head_out;
    std::vector<Block> blocks;
    Norm final_norm;
    Matrix inputs, expanded, activated, pairs, states, head_raised, joined, raw, averages;
    Matrix d_states, d_averages, d_wide, d_narrow, d_hidden;

    // Parameters come in the order of network/constants.py's weight_shapes.
    void begin(const Batch &given, Parameter *p) {
        batch = given, width = batch.heads * LANES, hidden = batch.hidden;
        expand.begin(p[0], p[1], batch.features, width + hidden);
        mix.begin(p[2], {}, hidden, width);
        head_hidden.begin(p[3], p[4], width, hidden);
        head_out.begin(p[5], p[6], width + hidden, batch.components * (3 + batch.skips()) + batch.labels);
        blocks.resize(batch.layers), p += 7;
        for (Block &block : blocks) {
            block.attention.distance = *p++;
            block.qkv.begin(*p++, {}, width, 3 * width);
            block.out.begin(*p++, {}, width, width);
            block.up.begin(*p++, {}, width, 2 * hidden);
            block.down.begin(*p++, {}, hidden, width);
        }
    }

    void end() {
        for (Linear *linear : {&expand, &mix, &head_hidden, &head_out}) linear->end();
        for (Block &block : blocks)
            for (Linear *linear : {&block.qkv, &block.out, &block.up, &block.down}) linear->end();
    }

    double learn_group() {
        embed();
        for (Block &block : blocks) forward(block);
        double loss = score();
        for (int layer = batch.layers; layer--;) backward(blocks[layer], layer + SKIP_LAYERS - batch.layers);
        learn_embedding();
        return loss;
    }

    template <class Action>
    static void each(Span span, int columns, Action action) {
        for (int t = span.first; t < span.end; t++)
            for (int c = 0; c < columns; c += LANES) action(t, c);
    }

    // Nothing reads the sources' final states.
    Span updated_by(Block &block) { return &block == &blocks.back() ? group.queries : group.all; }
    std::vector<Tile> &tiles_of(Block &block) { return &block == &blocks.back() ? group.query_tiles : group.tiles; }

    void embed() {
        Span all = group.all;
        inputs.zero(all.end, expand.inputs), states.shape(all.end, width), activated.shape(all.end, hidden);
        for (int t = 0; t < all.end; t++)
            if (group.places[t] >= 0)
                std::copy_n(batch.embedding_inputs + group.places[t] * batch.features, batch.features, inputs[t]);
        expand.forward(inputs, expanded, all);
        each(all, width, [&](int t, int c) { vec(states[t] + c) = vec(expanded[t] + c); });
        each(all, hidden, [&](int t, int c) {
            Vec x = vec(expanded[t] + width + c);
            vec(activated[t] + c) = x * sigmoid(x);
        });
        mix.forward(activated, states, all, true);
        pairs.shape(group.pairs, batch.pair_features() * LANES);
        for (auto *tiles : {&group.tiles, &group.query_tiles})
            for (Tile &tile : *tiles) describe_pairs(batch, group, tile, pairs);
    }

    void learn_embedding() {
        Span all = group.all;
        mix.backward(activated, d_states, d_hidden, all);
        d_wide.shape(all.end, width + hidden);
        each(all, width, [&](int t, int c) { vec(d_wide[t] + c) = vec(d_states[t] + c); });
        each(all, hidden, [&](int t, int c) {
            vec(d_wide[t] + width + c) = vec(d_hidden[t] + c) * silu_slope(vec(expanded[t] + width + c));
        });
        expand.learn(inputs, d_wide, all);
    }

    void forward(Block &b) {
        Span all = group.all, updated = updated_by(b);
        b.qkv.forward(b.before_attention.forward(states, all), b.projected, all);
        each(all, width, [&](int t, int c) {
            if (group.places[t] >= 0)
                b.projected[t][2 * width + c] += batch.tokens[group.places[t] * batch.token_size + VALUE];
        });
        b.attended.zero(all.end, width), b.attention.weights.shape(group.pairs * batch.heads, LANES);
        for (Tile &tile : tiles_of(b))
            for (int head = 0; head < batch.heads; head++)
                b.attention.forward(tile, head, b.projected, pairs, b.attended);
        b.out.forward(b.attended, states, updated, true);
        b.up.forward(b.before_mlp.forward(states, updated), b.raised, updated);
        b.gated.shape(all.end, hidden);
        each(updated, hidden, [&](int t, int c) {
            Vec gate = vec(b.raised[t] + c);
            vec(b.gated[t] + c) = gate * sigmoid(gate) * vec(b.raised[t] + hidden + c);
        });
        b.down.forward(b.gated, states, updated, true);
    }

    // `skip` is the block's place among those whose averages the head reads, or negative.
    void backward(Block &b, int skip) {
        Span all = group.all, updated = updated_by(b);
        b.down.backward(b.gated, d_states, d_hidden, updated);
        d_wide.shape(all.end, 2 * hidden);
        each(updated, hidden, [&](int t, int c) {
            Vec gate = vec(b.raised[t] + c), open = sigmoid(gate), d = vec(d_hidden[t] + c) * open;
            vec(d_wide[t] + c) = d * vec(b.raised[t] + hidden + c) * (1 + gate * (1 - open));
            vec(d_wide[t] + hidden + c) = d * gate;
        });
        b.up.backward(b.before_mlp.y, d_wide, d_narrow, updated);
        b.before_mlp.backward(d_narrow, d_states, updated);
        b.out.backward(b.attended, d_states, d_narrow, updated);
        if (skip >= 0)
            each(group.queries, width,
                 [&](int t, int c) { d_narrow[t][c] += d_averages[t][skip * batch.heads + c / LANES]; });
        d_wide.zero(all.end, 3 * width);
        for (Tile &tile : tiles_of(b))
            for (int head = 0; head < batch.heads; head++)
                b.attention.backward(tile, head, b.projected, pairs, d_narrow, d_wide);
        b.qkv.backward(b.before_attention.y, d_wide, d_narrow, all);
        b.before_attention.backward(d_narrow, d_states, all);
    }

    // The head, forward and backward.
    double score() {
        Span queries = group.queries;
        int end = queries.end, skips = SKIP_LAYERS * batch.heads, length = batch.sources + batch.queries;
        head_hidden.forward(final_norm.forward(states, queries), head_raised, queries);
        joined.shape(end, width + hidden);
        each(queries, width, [&](int t, int c) { vec(joined[t] + c) = vec(final_norm.y[t] + c); });
        each(queries, hidden, [&](int t, int c) {
            vec(joined[t] + width + c) = vec(head_raised[t] + c) * sigmoid(vec(head_raised[t] + c));
        });
        head_out.forward(joined, raw, queries);

        double loss = 0;
        Matrix &d_raw = d_narrow.zero(end, head_out.outputs);
        averages.shape(1, batch.skips()), d_averages.zero(end, batch.skips());
        for (int t = queries.first; t < end && group.places[t] >= 0; t++) {
            int place = group.places[t], query = place / length * batch.queries + place % length - batch.sources;
            for (int i = 0; i < skips; i++)
                averages[0][i] =
                    blocks[batch.layers - SKIP_LAYERS + i / batch.heads].attended[t][i % batch.heads * LANES];
            std::copy_n(inputs[t], batch.carried, averages[0] + skips);
            float *token = batch.tokens + place * batch.token_size, *target = batch.targets + query * TARGET_COLUMNS;
            loss +=
                Query{batch, token, target, raw[t], averages[0], d_raw[t], d_averages[t], -target[WEIGHT] / batch.rows}
                    .score();
        }

        head_out.backward(joined, d_raw, d_wide, queries);
        d_hidden.shape(end, hidden);
        each(queries, hidden, [&](int t, int c) {
            vec(d_hidden[t] + c) = vec(d_wide[t] + width + c) * silu_slope(vec(head_raised[t] + c));
        });
        head_hidden.backward(final_norm.y, d_hidden, d_narrow, queries);
        each(queries, width, [&](int t, int c) { vec(d_narrow[t] + c) += vec(d_wide[t] + c); });
        final_norm.backward(d_narrow, d_states.zero(end, width), queries);
        return loss;
    }
};

// The gradients must be zero on entry.
extern "C" double loss_and_gradient(Sizes *sizes, float *tokens, float *embedding_inputs, float *targets, float *traits,
                                    Parameter *parameters, float period) {
    static thread_local Network network;
    network.begin({*sizes, tokens, embedding_inputs, targets, traits, period}, parameters);
    double loss = 0;
    for (int row = 0; row < sizes->rows;) {
        row = network.group.fill(network.batch, row, GROUP_TOKENS);
        loss += network.learn_group();
    }
    network.end();
    return loss;
}

// Muon's Newton-Schulz iteration, in place, on tall matrices of norm 1.
extern "C" void orthogonalize(float *x, int count, int rows, int columns, float a, float b, float c) {
    static thread_local Matrix gram, polynomial, packed;
    gram.shape(columns, columns), polynomial.shape(columns, columns);
    for (; count--; x += rows * columns)
        for (int round = 0; round < 5; round++) {
            multiply_transposed(x, columns, x, columns, rows, gram[0], false);
            multiply_transposed(gram[0], columns, gram[0], columns, columns, polynomial[0], false);
            for (int i = 0; i < columns * columns; i += LANES)
                vec(polynomial[0] + i) = b * vec(gram[0] + i) + c * vec(polynomial[0] + i);
            for (int i = 0; i < columns; i++) polynomial[i][i] += a;
            pack_down_columns(polynomial[0], columns, columns, packed);
            multiply_packed(x, rows, columns, packed, x);
        }
}
