// Linear layers and normalization, forward and backward.
#pragma once
#include "products.h"

// A tensor of the torch network, and where its gradient goes.
struct Parameter {
    float *value, *gradient;
};

struct Linear {
    Parameter weight, bias;
    int true_inputs, true_outputs, inputs, outputs;  // The last two are padded to whole vectors.
    Matrix transposed, packed, gradient;

    void begin(Parameter weights, Parameter biases, int from, int to) {
        weight = weights, bias = biases, true_inputs = from, true_outputs = to;
        inputs = round_up(from, LANES), outputs = round_up(to, LANES);
        Matrix &padded = gradient.zero(outputs, inputs);
        for (int o = 0; o < to; o++) std::copy_n(weight.value + o * from, from, padded[o]);
        pack_down_columns(padded[0], outputs, inputs, packed);
        transposed.shape(inputs, outputs);
        for (int o = 0; o < outputs; o += LANES)
            for (int i = 0; i < inputs; i += LANES) {
                Vec block[LANES];
                for (int k = 0; k < LANES; k++) block[k] = vec(padded[o + k] + i);
                transpose(block);
                for (int k = 0; k < LANES; k++) vec(transposed[i + k] + o) = block[k];
            }
        gradient.zero(outputs, inputs);
    }

    void forward(Matrix &x, Matrix &y, Span span, bool add = false) {
        y.shape(span.end, outputs);
        multiply<false>({x[span.first], inputs, 1}, transposed[0], y[span.first], span.count(), inputs, outputs, add);
        if (bias.value)
            for (int t = span.first; t < span.end; t++)
                for (int o = 0; o < true_outputs; o++) y[t][o] += bias.value[o];
    }

    void learn(Matrix &x, Matrix &dy, Span span) {
        multiply_transposed(dy[span.first], outputs, x[span.first], inputs, span.count(), gradient[0], true);
        if (bias.value)
            for (int t = span.first; t < span.end; t++)
                for (int o = 0; o < true_outputs; o++) bias.gradient[o] += dy[t][o];
    }

    void backward(Matrix &x, Matrix &dy, Matrix &dx, Span span) {
        learn(x, dy, span);
        multiply_packed(dy[span.first], span.count(), outputs, packed, dx.shape(span.end, inputs)[span.first]);
    }

    void end() {
        for (int o = 0; o < true_outputs; o++) std::copy_n(gradient[o], true_inputs, weight.gradient + o * true_inputs);
    }
};

struct Norm {
    Matrix y, factors;

    Matrix &forward(Matrix &x, Span span) {
        int width = x.columns;
        y.shape(span.end, width), factors.shape(span.end, 1);
        for (int t = span.first; t < span.end; t++) {
            Vec squares{};
            for (int c = 0; c < width; c += LANES) squares += vec(x[t] + c) * vec(x[t] + c);
            float factor = *factors[t] = 1 / std::sqrt(total(squares) / width + 1e-6f);
            for (int c = 0; c < width; c += LANES) vec(y[t] + c) = vec(x[t] + c) * factor;
        }
        return y;
    }

    // Adds to dx.
    void backward(Matrix &dy, Matrix &dx, Span span) {
        int width = y.columns;
        for (int t = span.first; t < span.end; t++) {
            Vec products{};
            for (int c = 0; c < width; c += LANES) products += vec(dy[t] + c) * vec(y[t] + c);
            float along = total(products) / width, factor = *factors[t];
            for (int c = 0; c < width; c += LANES) vec(dx[t] + c) += (vec(dy[t] + c) - vec(y[t] + c) * along) * factor;
        }
    }
};
