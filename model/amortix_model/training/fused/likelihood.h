// One query's log likelihood and its gradient, as in network/head.py.
#pragma once
#include "batch.h"

constexpr int MOST_COMPONENTS = 32;
constexpr double LOG_ROOT_TWO_PI = 0.9189385332046727;

// A logarithm, with its slopes in a normal's mean and scale.
struct Term {
    double value, by_mean, by_scale;
};

inline double log_normal_cdf(double z) {
    return z > -30 ? std::log(0.5 * std::erfc(-z * M_SQRT1_2))
                   : -0.5 * z * z - std::log(-z) - LOG_ROOT_TWO_PI - 1 / (z * z);
}

inline Term log_mass(double low, double high, double mean, double scale) {
    double a = (low - mean) / scale, b = (high - mean) / scale;
    if (a < -7 && b > 7) return {};
    // Mirrored into the lower tail, where the normal CDF keeps its precision.
    double upper = a + b > 0 ? -a : b, lower = upper - (b - a), value;
    if (upper > -30)
        value = std::log(0.5 * (std::erfc(-upper * M_SQRT1_2) - std::erfc(-lower * M_SQRT1_2)));
    else
        value = log_normal_cdf(upper) + std::log(-std::expm1(log_normal_cdf(lower) - log_normal_cdf(upper)));
    double at_a = std::exp(-0.5 * a * a - LOG_ROOT_TWO_PI - value),
           at_b = std::exp(-0.5 * b * b - LOG_ROOT_TWO_PI - value);
    return {value, (at_a - at_b) / scale, (a * at_a - b * at_b) / scale};
}

inline Term log_component(const float *target, double mean, double scale) {
    double low = target[LOW], width = target[WIDTH], z = (low + width / 2 - mean) / scale;
    Term term = width > 0.02 * scale ? log_mass(low, low + width, mean, scale)
                                     : Term{-0.5 * z * z + std::log((width > 0 ? width : 1) / scale) - LOG_ROOT_TWO_PI,
                                            z / scale, (z * z - 1) / scale};
    Term inside = target[BOUNDED] > 0 ? log_mass(-1, 1, mean, scale) : Term{};
    return {term.value - inside.value, term.by_mean - inside.by_mean, term.by_scale - inside.by_scale};
}

// Turns logarithms into shares that sum to 1, and returns the logarithm of their sum.
inline double normalize(double *logs, int count) {
    double highest = *std::max_element(logs, logs + count), sum = 0;
    for (int k = 0; k < count; k++) sum += logs[k] = std::exp(logs[k] - highest);
    for (int k = 0; k < count; k++) logs[k] /= sum;
    return highest + std::log(sum);
}

struct Query {
    const Batch &batch;
    const float *token, *target, *raw, *averages;
    float *d_raw, *d_averages;
    double factor;  // The loss is the log likelihood times this.

    double score() { return factor * (target[TRUE_LABEL] >= 0 ? of_label() : of_number()); }
    const float *traits() { return batch.traits + int(token[VAR]) * (1 + batch.labels); }

    double of_label() {
        int start = batch.components * (3 + batch.skips()), label = target[TRUE_LABEL];
        std::vector<double> shares(batch.labels);
        for (int i = 0; i < batch.labels; i++) {
            double prior = traits()[0] == 0         ? traits()[1 + i]
                           : i < batch.prior_labels ? token[X + batch.x_size + i]
                                                    : 0;
            shares[i] = raw[start + i] + (prior > 0 ? std::log(std::max(prior, 1e-37)) : -1e9);
        }
        double chosen = shares[label], sum = normalize(shares.data(), batch.labels);
        for (int i = 0; i < batch.labels; i++) d_raw[start + i] = factor * ((i == label) - shares[i]);
        return chosen - sum;
    }

    double of_number() {
        int count = batch.components, skips = batch.skips();
        bool latent = traits()[0] > 0;
        double centre = token[VALUE], spread = latent ? std::max<double>(token[SPREAD], SMALLEST_SCALE) : 0.5;
        double origin = latent ? std::atanh(centre) : 0, reach = latent ? spread / (1 - centre * centre) : 0;
        double before[MOST_COMPONENTS], after[MOST_COMPONENTS], by_shift[MOST_COMPONENTS],
            by_log_scale[MOST_COMPONENTS];
        for (int k = 0; k < count; k++) {
            double mean = raw[count + k], log_scale = raw[2 * count + k];
            if (latent)
                mean = std::tanh(origin + mean * reach);
            else
                for (int i = 0; i < skips; i++) mean += raw[3 * count + k * skips + i] * averages[i];
            double free = std::exp(std::min(log_scale, 10.0)) * spread, squeeze = 1 / (1 + free / LARGEST_SCALE);
            Term term = log_component(target, mean, SMALLEST_SCALE + free * squeeze);
            before[k] = raw[k], after[k] = raw[k] + term.value;
            by_shift[k] = term.by_mean * (latent ? (1 - mean * mean) * reach : 1);
            by_log_scale[k] = log_scale <= 10 ? term.by_scale * free * squeeze * squeeze : 0;
        }
        double value = normalize(after, count) - normalize(before, count);
        for (int k = 0; k < count; k++) {
            d_raw[k] = factor * (after[k] - before[k]);
            if (after[k] < 1e-20) continue;
            float d_shift = d_raw[count + k] = factor * after[k] * by_shift[k];
            d_raw[2 * count + k] = factor * after[k] * by_log_scale[k];
            for (int i = 0; i < skips && !latent; i++) {
                d_raw[3 * count + k * skips + i] = d_shift * averages[i];
                d_averages[i] += d_shift * raw[3 * count + k * skips + i];
            }
        }
        return value;
    }
};
