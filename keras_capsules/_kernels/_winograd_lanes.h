/* Winograd's transforms and products on vectors of LANES floats. _winograd.c includes this once for each LANES and
 * TARGET, and every name here ends in its LANES. */
#define Vector NAMED(Vector)
#define transform NAMED(transform)
#define multiply_rows NAMED(multiply_rows)
#define multiply NAMED(multiply)
#define to_points NAMED(to_points)
#define from_points NAMED(from_points)
#define convolve_tiles NAMED(convolve_tiles)
#define panel_to_points NAMED(panel_to_points)
#define panel_from_points NAMED(panel_from_points)
#define PANEL (2 * LANES) /* filters that are multiplied at once */
#define INLINE TARGET static inline __attribute__((always_inline))

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

/* M x M' from a square of `side` to the points, or M' x M if `back`. The compiler drops the zeros. */
INLINE void transform(const float m[6][6], const int side, const int back, const Vector *x, Vector *out) {
    const int from = back ? 6 : side, to = back ? side : 6;
    const Vector nothing = -(Vector){0}; /* unlike +0, the compiler may leave out adding it */
    Vector half[POINTS];
    UNROLLED(column, from) UNROLLED(i, to) {
        Vector sum = nothing;
        UNROLLED(n, from) if (back ? m[n][i] : m[i][n]) sum += (back ? m[n][i] : m[i][n]) * x[n * from + column];
        half[i * from + column] = sum;
    }
    UNROLLED(row, to) UNROLLED(i, to) {
        Vector sum = nothing;
        UNROLLED(n, from) if (back ? m[n][i] : m[i][n]) sum += (back ? m[n][i] : m[i][n]) * half[row * from + n];
        out[row * to + i] = sum;
    }
}

/* ---- Matrix products ---- */

INLINE void multiply_rows(const int rows, Size terms, Matrix a, Matrix b, Matrix out, Size first, int adds) {
    Vector sums[6][2];
    float *left = a.at + first * a.row, *right = b.at, *result = out.at + first * out.row;
    UNROLLED(i, rows) UNROLLED(j, 2) sums[i][j] = adds ? AT(result + i * out.row + j * LANES) : (Vector){0};
    _Pragma("GCC unroll 2") for (Size n = 0; n < terms; n++, left += a.column, right += b.row)
        UNROLLED(i, rows) UNROLLED(j, 2) sums[i][j] += left[i * a.row] * AT(right + j * LANES);
    UNROLLED(i, rows) UNROLLED(j, 2) AT(result + i * out.row + j * LANES) = sums[i][j];
}

/* out = a b, or out += a b. `b` and `out` are one panel wide. */
TARGET static void multiply(Size rows, Size terms, Matrix a, Matrix b, Matrix out, int adds) {
    Size done = 0;
    for (; done + 6 <= rows; done += 6) multiply_rows(6, terms, a, b, out, done, adds);
    for (; done + 4 <= rows; done += 4) multiply_rows(4, terms, a, b, out, done, adds);
    for (; done + 2 <= rows; done += 2) multiply_rows(2, terms, a, b, out, done, adds);
    if (done < rows) multiply_rows(1, terms, a, b, out, done, adds);
}

/* ---- Maps: a tile's row in a block has `row` floats, at least one for each channel ---- */

INLINE void to_points(const float m[6][6], const int side, Maps maps, Size first, Size tiles, float *zeros, float *block, Size row) {
    const Size stride = point_stride(row);
    float *places[POINTS];
    EACH(tile, tiles) {
        locate(maps, first + tile, side, zeros, places);
        EACH_VECTOR(c, maps.channels) {
            Vector square[POINTS], points[POINTS];
            UNROLLED(n, side * side) square[n] = AT(places[n] + c);
            transform(m, side, 0, square, points);
            UNROLLED(n, POINTS) AT(block + n * stride + tile * row + c) = points[n];
        }
    }
}

TARGET static void from_points(const float *block, Size row, Size first, Size tiles, float *waste, Maps maps) {
    const Size stride = point_stride(row);
    float *places[16];
    EACH(tile, tiles) {
        locate(maps, first + tile, 4, waste, places);
        EACH_VECTOR(c, maps.channels) {
            Vector points[POINTS], square[16];
            UNROLLED(n, POINTS) points[n] = AT(block + n * stride + tile * row + c);
            transform(A, 4, 1, points, square);
            UNROLLED(n, 16) AT(places[n] + c) = square[n];
        }
    }
}

/* Fills the tiles of y from `first` to before `last`. Given `dy`, it also sets `d_u` to those tiles' gradient of u.
 * `u` and `d_u` have whole chunks of channels, and the rows of `d_u` past x's channels are left as they are. */
TARGET static int convolve_tiles(Maps x, float *u, Maps y, Maps dy, float *d_u, Size first, Size last) {
    const Size C = x.channels, K = whole_chunks(y.channels), in = point_stride(C), out = point_stride(K);
    char *memory = calloc(POINTS * (in + out) + C + 2 * K + LINE, sizeof(float));
    if (!memory) return 0;
    float *inputs = (float *)(memory + -(size_t)memory % 64), *outputs = inputs + POINTS * in;
    float *waste = outputs + POINTS * out, *zeros = waste + K;
    for (Size start = first; start < last; start += BLOCK) {
        const Size tiles = last - start < BLOCK ? last - start : BLOCK;
        to_points(B_T, 6, x, start, tiles, zeros, inputs, C);
        if (d_u) to_points(A, 4, dy, start, tiles, zeros, outputs, K);
        EACH(n, POINTS) for (Size k = 0; k < K; k += PANEL) {
            const Size panel = (n * K + k) * whole_chunks(C);
            const Matrix columns = {outputs + n * out + k, K, 1};
            if (d_u) multiply(C, tiles, (Matrix){inputs + n * in, 1, C}, columns, (Matrix){d_u + panel, PANEL, 1}, start > first);
            multiply(tiles, C, (Matrix){inputs + n * in, C, 1}, (Matrix){u + panel, PANEL, 1}, columns, 0);
        }
        from_points(outputs, K, start, tiles, waste, y);
    }
    free(memory);
    return 1;
}

/* ---- Kernels: w is (9, C, K), and its points u are (POINTS, K / PANEL, C, PANEL) ---- */

TARGET static void panel_to_points(const float *w, float *u, Size C, Size K, Size k) {
    for (Size first = 0; first < C; first += CHUNK) {
        Vector chunk[POINTS][2 * CHUNK];
        EACH(i, 2 * CHUNK) {
            Vector taps[9], points[POINTS];
            UNROLLED(n, 9) taps[n] = AT(w + (n * C + first + i / 2) * K + k + i % 2 * LANES);
            transform(G, 3, 0, taps, points);
            UNROLLED(n, POINTS) chunk[n][i] = points[n];
        }
        EACH(n, POINTS) memcpy(u + (n * K + k) * C + first * PANEL, chunk[n], sizeof(chunk[n]));
    }
}

TARGET static void panel_from_points(float *d_w, const float *d_u, Size shares, Size C, Size K, Size k) {
    for (Size first = 0; first < C; first += CHUNK) {
        Vector chunk[POINTS][2 * CHUNK];
        EACH(share, shares) EACH(n, POINTS) EACH(i, 2 * CHUNK) {
            const Vector value = AT(d_u + ((share * POINTS + n) * K + k) * C + first * PANEL + i * LANES);
            chunk[n][i] = share ? chunk[n][i] + value : value;
        }
        EACH(i, 2 * CHUNK) {
            Vector points[POINTS], taps[9];
            UNROLLED(n, POINTS) points[n] = chunk[n][i];
            transform(G, 3, 1, points, taps);
            UNROLLED(n, 9) AT(d_w + (n * C + first + i / 2) * K + k + i % 2 * LANES) = taps[n];
        }
    }
}

#undef LANES
#undef TARGET
