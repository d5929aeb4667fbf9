// Sixteen floats at a time. The compiler maps them to whatever vector registers the processor has.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

constexpr int LANES = 16;
typedef float Vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

inline int round_up(int count, int unit) { return (count + unit - 1) / unit * unit; }
inline Vec &vec(float *place) { return *(Vec *)place; }
inline Vec splat(float value) { return value - Vec{}; }
inline Vec larger(Vec a, Vec b) { return a > b ? a : b; }
inline Vec smaller(Vec a, Vec b) { return a < b ? a : b; }

inline float total(Vec v) {
    auto half = __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7) +
                __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15);
    auto quarter = __builtin_shufflevector(half, half, 0, 1, 2, 3) + __builtin_shufflevector(half, half, 4, 5, 6, 7);
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

constexpr float ROUNDER = 12582912.0f;  // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.

inline Vec exponential(Vec x) {
    x = smaller(larger(x, splat(-60)), splat(60));
    Vec shifted = x * float(M_LOG2E) + ROUNDER, r = x - (shifted - ROUNDER) * float(M_LN2);
    Vec series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120)))));
    return (Vec)((Ints)series + ((Ints)shifted << 23));
}

inline Vec logarithm(Vec x) {
    Ints power = ((Ints)x - 0x3f3504f3) >> 23;  // The rest lies between the roots of 1/2 and 2.
    Vec rest = (Vec)((Ints)x - (power << 23)), z = (rest - 1) / (rest + 1), square = z * z;
    Vec series = z * (2 + square * (2.0f / 3 + square * (2.0f / 5 + square * (2.0f / 7))));
    return series + __builtin_convertvector(power, Vec) * float(M_LN2);
}

inline Vec sigmoid(Vec x) { return 1 / (1 + exponential(-x)); }

inline Vec silu_slope(Vec x) {
    Vec s = sigmoid(x);
    return s * (1 + x * (1 - s));
}

// Four perfect shuffles transpose 16 x 16 floats.
__attribute__((always_inline)) inline void transpose(Vec *rows) {
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        Vec mixed[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            Vec a = rows[i], b = rows[i + 8];
            mixed[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            mixed[2 * i + 1] =
                __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
    }
}

// Rows of floats on cache lines of their own. Its memory is kept from step to step.
struct Matrix {
    struct alignas(64) Line {
        float lanes[LANES];
    };
    std::vector<Line> lines;
    int columns = 0;

    Matrix &shape(int rows, int width) {
        columns = width;
        lines.resize(std::max(lines.size(), size_t(rows) * width / LANES + 1));
        return *this;
    }
    Matrix &zero(int rows, int width) {
        std::memset(shape(rows, width)[0], 0, sizeof(float) * rows * width);
        return *this;
    }
    float *operator[](size_t row) { return (float *)lines.data() + row * columns; }
};

// A run of rows. Both ends are multiples of 4.
struct Span {
    int first, end;
    int count() const { return end - first; }
};
