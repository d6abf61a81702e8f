/* A 3x3 convolution with same padding by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), for AVX2.
 *
 * A tile of 4x4 outputs is A' ((G w G') . (B' x B)) A: 36 products for each pair of channels, where the direct sum has
 * 144. Each of the 36 points is one matrix product over the channels, taken for a block of tiles that stays in the cache.
 * winograd.py checks that the CPU has AVX2, and gives each thread its share.
 */
#include "_arrays.h"

#if defined(__x86_64__)
#define TARGET __attribute__((target("avx2,fma")))
#else
#define TARGET
#endif
#define INLINE TARGET static inline __attribute__((always_inline))
#define EACH(index, count) for (Size index = 0; index < (count); index++)
#define UNROLLED(index, count) _Pragma("GCC unroll 36") for (int index = 0; index < (count); index++)

enum { LANES = 8, PANEL = 16, POINTS = 36, BLOCK = 48 }; /* floats in a vector, filters in a panel, tiles in a block */
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
#define AT(pointer) (*(Vector *)(pointer))

/* A row for each of the six points: 0, 1, -1, 2, -2 and infinity. */
static const float B_T[6][6] = {
    {4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
    {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1},
};
static const float G[6][6] = {
    {1 / 4.f, 0, 0}, {-1 / 6.f, -1 / 6.f, -1 / 6.f}, {-1 / 6.f, 1 / 6.f, -1 / 6.f},
    {1 / 24.f, 1 / 12.f, 1 / 6.f}, {1 / 24.f, -1 / 12.f, 1 / 6.f}, {0, 0, 1},
};
static const float A[6][6] = {{1, 0, 0, 0}, {1, 1, 1, 1}, {1, -1, 1, -1}, {1, 2, 4, 8}, {1, -2, 4, -8}, {0, 0, 0, 1}};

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

typedef struct {
    float *at;
    Size row, column; /* strides */
} Matrix;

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

/* ---- Maps ---- */

typedef struct {
    float *at;
    Size height, width, channels;
} Maps;

/* Between two points of a block (POINTS, BLOCK, channels). The extra line keeps them out of one cache set. */
static Size point_stride(Size channels) { return BLOCK * channels + PANEL; }

/* Where each position of a tile's square of `side` lies. Those outside the map lie at `outside`. */
INLINE void locate(Maps maps, Size tile, const int side, float *outside, float **places) {
    const Size across = (maps.width + 3) / 4, down = (maps.height + 3) / 4, image = tile / (across * down);
    const Size top = tile / across % down * 4 - (side - 4) / 2, left = tile % across * 4 - (side - 4) / 2;
    EACH(i, side) EACH(j, side) {
        const Size y = top + i, x = left + j;
        const int is_inside = y >= 0 && y < maps.height && x >= 0 && x < maps.width;
        places[i * side + j] = is_inside ? maps.at + ((image * maps.height + y) * maps.width + x) * maps.channels : outside;
    }
}

INLINE void to_points(const float m[6][6], const int side, Maps maps, Size first, Size tiles, float *zeros, float *block) {
    const Size stride = point_stride(maps.channels);
    float *places[POINTS];
    EACH(tile, tiles) {
        locate(maps, first + tile, side, zeros, places);
        for (Size c = 0; c < maps.channels; c += LANES) {
            Vector square[POINTS], points[POINTS];
            UNROLLED(n, side * side) square[n] = AT(places[n] + c);
            transform(m, side, 0, square, points);
            UNROLLED(n, POINTS) AT(block + n * stride + tile * maps.channels + c) = points[n];
        }
    }
}

TARGET static void from_points(const float *block, Size first, Size tiles, float *waste, Maps maps) {
    const Size stride = point_stride(maps.channels);
    float *places[16];
    EACH(tile, tiles) {
        locate(maps, first + tile, 4, waste, places);
        for (Size c = 0; c < maps.channels; c += LANES) {
            Vector points[POINTS], square[16];
            UNROLLED(n, POINTS) points[n] = AT(block + n * stride + tile * maps.channels + c);
            transform(A, 4, 1, points, square);
            UNROLLED(n, 16) AT(places[n] + c) = square[n];
        }
    }
}

/* Fills the tiles of y from `first` to before `last`. Given `dy`, it also sets `d_u` to those tiles' gradient of u. */
TARGET static int convolve_tiles(Maps x, float *u, Maps y, Maps dy, float *d_u, Size first, Size last) {
    const Size C = x.channels, K = y.channels, in = point_stride(C), out = point_stride(K);
    char *memory = malloc((POINTS * (in + out) + C + 2 * K) * sizeof(float) + 64);
    if (!memory) return 0;
    float *inputs = (float *)(memory + -(size_t)memory % 64), *outputs = inputs + POINTS * in;
    float *waste = outputs + POINTS * out, *zeros = memset(waste + K, 0, (C + K) * sizeof(float));
    for (Size start = first; start < last; start += BLOCK) {
        const Size tiles = last - start < BLOCK ? last - start : BLOCK;
        to_points(B_T, 6, x, start, tiles, zeros, inputs);
        if (d_u) to_points(A, 4, dy, start, tiles, zeros, outputs);
        EACH(n, POINTS) for (Size k = 0; k < K; k += PANEL) {
            const Size panel = (n * K + k) * C;
            const Matrix columns = {outputs + n * out + k, K, 1};
            if (d_u) multiply(C, tiles, (Matrix){inputs + n * in, 1, C}, columns, (Matrix){d_u + panel, PANEL, 1}, start > first);
            multiply(tiles, C, (Matrix){inputs + n * in, C, 1}, (Matrix){u + panel, PANEL, 1}, columns, 0);
        }
        from_points(outputs, start, tiles, waste, y);
    }
    free(memory);
    return 1;
}

/* ---- Kernels: w is (9, C, K), and its points u are (POINTS, K / PANEL, C, PANEL) ---- */

enum { CHUNK = 16 }; /* input channels whose points are moved at once, as 36 runs that the cache can follow */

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

/* ---- Python ---- */

static int require(int holds, const char *message) {
    if (!holds) PyErr_Format(PyExc_ValueError, "The Winograd kernel needs %s.", message);
    return holds;
}

static PyObject *convolve(PyObject *module, PyObject *args) {
    Arrays arrays = {0};
    PyObject *o[5] = {0};
    Size first, last, in[] = {-1, -1, -1, -1};
    if (!PyArg_ParseTuple(args, "nnOOO|OO", &first, &last, o, o + 1, o + 2, o + 3, o + 4)) return NULL;
    float *x = take(&arrays, o[0], "x", "f", 0, 4, in), *dy = NULL, *d_u = NULL;
    Size points[] = {POINTS, -1, in[3], PANEL};
    float *u = x ? take(&arrays, o[1], "u", "f", 0, 4, points) : NULL;
    Size out[] = {in[0], in[1], in[2], points[1] * PANEL};
    float *y = u ? take(&arrays, o[2], "y", "f", 1, 4, out) : NULL;
    if (y && o[4] && (dy = take(&arrays, o[3], "dy", "f", 0, 4, out))) d_u = take(&arrays, o[4], "d_u", "f", 1, 4, points);
    int done = y && (d_u || !o[4]) && require(in[3] % PANEL == 0, "a multiple of 16 channels") &&
               require(0 <= first && first < last && last <= in[0] * ((in[1] + 3) / 4) * ((in[2] + 3) / 4), "tiles in the maps");
    if (done) {
        Py_BEGIN_ALLOW_THREADS
        const Maps inputs = {x, in[1], in[2], in[3]}, outputs = {y, in[1], in[2], out[3]};
        done = convolve_tiles(inputs, u, outputs, (Maps){dy, in[1], in[2], out[3]}, d_u, first, last);
        Py_END_ALLOW_THREADS
        if (!done) PyErr_NoMemory();
    }
    release(&arrays);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *transform_kernel(PyObject *module, PyObject *args) {
    Arrays arrays = {0};
    PyObject *o[2];
    Size first, last, taps[] = {3, 3, -1, -1};
    int back;
    if (!PyArg_ParseTuple(args, "nnpOO", &first, &last, &back, o, o + 1)) return NULL;
    float *w = take(&arrays, o[0], "w", "f", back, 4, taps);
    const Size C = taps[2], K = taps[3];
    Size points[] = {back ? -1 : 1, POINTS, K / PANEL, C, PANEL};
    float *u = w ? take(&arrays, o[1], "u", "f", !back, 5, points) : NULL;
    const int done = u && require(C % CHUNK == 0 && K % PANEL == 0, "a multiple of 16 channels") &&
                     require(0 <= first && last <= K / PANEL, "panels in the kernel");
    if (done) {
        Py_BEGIN_ALLOW_THREADS
        for (Size k = first * PANEL; k < last * PANEL; k += PANEL)
            back ? panel_from_points(w, u, points[0], C, K, k) : panel_to_points(w, u, C, K, k);
        Py_END_ALLOW_THREADS
    }
    release(&arrays);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"convolve", convolve, METH_VARARGS, "convolve(first_tile, last_tile, x, u, y[, dy, d_u])"},
    {"transform_kernel", transform_kernel, METH_VARARGS, "transform_kernel(first_panel, last_panel, back, w, u)"},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_winograd", "3x3 convolutions.", 0, functions};

PyMODINIT_FUNC PyInit__winograd(void) { return PyModuleDef_Init(&definition); }
