// Matrix products: exact ones for the forward pass, and rough ones (bfloat16, where it is native) for gradients.
#pragma once
#include "vectors.h"

#ifdef __AVX512BF16__
#include <immintrin.h>
constexpr int PACKED = 2;  // Two bfloat16 numbers share the room of one float.

inline Vec rough_dot(Vec sum, Vec a, Vec b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }

inline void pack_along_rows(float *from, int rows, int columns, Matrix &to) {
    float *packed = to.shape(rows, columns / 2)[0];
    for (int i = 0; i < rows * columns; i += 2 * LANES)
        vec(packed + i / 2) = (Vec)_mm512_cvtne2ps_pbh(vec(from + i + LANES), vec(from + i));
}

inline void pack_down_columns(float *from, int rows, int columns, Matrix &to) {
    to.shape(rows / 2, columns);
    for (int row = 0; row < rows; row += 2)
        for (int c = 0; c < columns; c += LANES) {
            Ints upper = (Ints)vec(from + row * columns + c), lower = (Ints)vec(from + (row + 1) * columns + c);
            vec(to[row / 2] + c) = (Vec)((((upper + 0x8000) >> 16) & 0xffff) | ((lower + 0x8000) & ~0xffff));
        }
}
#else
constexpr int PACKED = 1;

inline Vec rough_dot(Vec sum, Vec a, Vec b) { return sum + a * b; }

inline void pack_along_rows(float *from, int rows, int columns, Matrix &to) {
    std::copy_n(from, rows * columns, to.shape(rows, columns)[0]);
}

constexpr auto pack_down_columns = pack_along_rows;
#endif

// Element (row, k) is at start[row * row_step + k * k_step], so a transpose costs nothing.
struct Strided {
    float *start;
    int row_step, k_step;
};

template <bool ROUGH, int VECTORS>
void multiply_panel(Strided a, float *b, float *c, int rows, int depth, int columns, bool add) {
    for (int row = 0; row < rows; row += 4, c += 4 * columns) {
        Vec sums[4][VECTORS];
#pragma GCC unroll 16
        for (int i = 0; i < 4 * VECTORS; i++)
            sums[i % 4][i / 4] = add ? vec(c + i % 4 * columns + i / 4 * LANES) : Vec{};
        float *left = a.start + row * a.row_step, *right = b;
        for (int k = 0; k < depth; k++, left += a.k_step, right += columns)
#pragma GCC unroll 16
            for (int i = 0; i < 4 * VECTORS; i++) {
                Vec x = splat(left[i % 4 * a.row_step]), y = vec(right + i / 4 * LANES), sum = sums[i % 4][i / 4];
                sums[i % 4][i / 4] = ROUGH ? rough_dot(sum, x, y) : sum + x * y;
            }
#pragma GCC unroll 16
        for (int i = 0; i < 4 * VECTORS; i++) vec(c + i % 4 * columns + i / 4 * LANES) = sums[i % 4][i / 4];
    }
}

// c = a b, or c += a b. Rows come in fours, and columns in sixteens.
template <bool ROUGH>
void multiply(Strided a, float *b, float *c, int rows, int depth, int columns, bool add = false) {
    constexpr decltype(&multiply_panel<ROUGH, 1>) panels[] = {multiply_panel<ROUGH, 1>, multiply_panel<ROUGH, 2>,
                                                              multiply_panel<ROUGH, 3>, multiply_panel<ROUGH, 4>};
    for (int done = 0, vectors; done < columns; done += vectors * LANES) {
        int left = (columns - done) / LANES;
        vectors = left == 5 || left == 6 ? 3 : std::min(left, 4);
        panels[vectors - 1](a, b + done, c + done, rows, depth, columns, add);
    }
}

inline thread_local Matrix packed_left, packed_right;

// c (+)= a' b, roughly, for a and b of `rows` rows.
inline void multiply_transposed(float *a, int a_columns, float *b, int b_columns, int rows, float *c, bool add) {
    pack_down_columns(a, rows, a_columns, packed_left);
    pack_down_columns(b, rows, b_columns, packed_right);
    multiply<true>({packed_left[0], 1, a_columns}, packed_right[0], c, a_columns, rows / PACKED, b_columns, add);
}

// c = a b, roughly, for b already packed down its columns.
inline void multiply_packed(float *a, int rows, int depth, Matrix &b, float *c) {
    pack_along_rows(a, rows, depth, packed_left);
    multiply<true>({packed_left[0], depth / PACKED, 1}, b[0], c, rows, depth / PACKED, b.columns);
}
