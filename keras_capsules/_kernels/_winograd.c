/* A 3x3 convolution with same padding by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), for AVX2 and AVX-512.
 *
 * A tile of 4x4 outputs is A' ((G w G') . (B' x B)) A: 36 products for each pair of channels, where the direct sum has
 * 144. Each of the 36 points is one matrix product over the channels, taken for a block of tiles that stays in the cache.
 * winograd.py chooses vectors that the CPU has, by the width of a panel, and gives each thread its share.
 */
#include "_arrays.h"

#define EACH(index, count) for (Size index = 0; index < (count); index++)
#define UNROLLED(index, count) _Pragma("GCC unroll 36") for (int index = 0; index < (count); index++)
/* The first of each vector's floats among `count` >= LANES. The last vector may overlap the one before it. */
#define EACH_VECTOR(index, count) \
    for (Size whole = 0, index; index = whole + LANES < (count) ? whole : (count) - LANES, whole < (count); whole += LANES)
#define AT(pointer) (*(Vector *)(pointer))
#define JOIN(name, lanes) name##lanes
#define EXPANDED(name, lanes) JOIN(name, lanes)
#define NAMED(name) EXPANDED(name, LANES)

enum { POINTS = 36, LINE = 16, BLOCK = 48 }; /* of a tile; floats in a cache line; tiles in a block */
enum { CHUNK = 16 }; /* input channels whose points are moved at once, as 36 runs that the cache can follow */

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

typedef struct {
    float *at;
    Size row, column; /* strides */
} Matrix;

typedef struct {
    float *at;
    Size height, width, channels;
} Maps;

static Size whole_chunks(Size channels) { return (channels + CHUNK - 1) / CHUNK * CHUNK; }

/* Between two points of a block (POINTS, BLOCK, channels). The extra line keeps them out of one cache set. */
static Size point_stride(Size channels) { return BLOCK * channels + LINE; }

/* Where each position of a tile's square of `side` lies. Those outside the map lie at `outside`. */
static inline void locate(Maps maps, Size tile, const int side, float *outside, float **places) {
    const Size across = (maps.width + 3) / 4, down = (maps.height + 3) / 4, image = tile / (across * down);
    const Size top = tile / across % down * 4 - (side - 4) / 2, left = tile % across * 4 - (side - 4) / 2;
    EACH(i, side) EACH(j, side) {
        const Size y = top + i, x = left + j;
        const int is_inside = y >= 0 && y < maps.height && x >= 0 && x < maps.width;
        places[i * side + j] = is_inside ? maps.at + ((image * maps.height + y) * maps.width + x) * maps.channels : outside;
    }
}

#if defined(__x86_64__)
#define WITH(instructions) __attribute__((target(instructions)))
#else
#define WITH(instructions)
#endif

#define LANES 8
#define TARGET WITH("avx2,fma")
#include "_winograd_lanes.h"

#define LANES 16
#define TARGET WITH("avx512f")
#include "_winograd_lanes.h"

/* ---- Python ---- */

static int require(int holds, const char *message) {
    if (!holds) PyErr_Format(PyExc_ValueError, "The Winograd kernel needs %s.", message);
    return holds;
}

static int fits(Size channels, Size panel) {
    return require(channels % CHUNK == 0, "a multiple of 16 channels") && require(panel == 16 || panel == 32, "panels of 16 or 32");
}

static PyObject *convolve(PyObject *module, PyObject *args) {
    Arrays arrays = {0};
    PyObject *o[5] = {0};
    Size first, last, in[] = {-1, -1, -1, -1};
    if (!PyArg_ParseTuple(args, "nnOOO|OO", &first, &last, o, o + 1, o + 2, o + 3, o + 4)) return NULL;
    float *x = take(&arrays, o[0], "x", "f", 0, 4, in), *dy = NULL, *d_u = NULL;
    Size points[] = {POINTS, -1, whole_chunks(in[3]), -1};
    float *u = x ? take(&arrays, o[1], "u", "f", 0, 4, points) : NULL;
    Size out[] = {in[0], in[1], in[2], -1};
    float *y = u ? take(&arrays, o[2], "y", "f", 1, 4, out) : NULL;
    if (y && o[4] && (dy = take(&arrays, o[3], "dy", "f", 0, 4, out))) d_u = take(&arrays, o[4], "d_u", "f", 1, 4, points);
    int done = y && (d_u || !o[4]) && fits(points[2], points[3]) &&
               require(in[3] >= CHUNK && out[3] >= CHUNK, "at least 16 channels") &&
               require(points[1] * points[3] == whole_chunks(out[3]), "a filter for each output") &&
               require(0 <= first && first < last && last <= in[0] * ((in[1] + 3) / 4) * ((in[2] + 3) / 4), "tiles in the maps");
    if (done) {
        Py_BEGIN_ALLOW_THREADS
        const Maps inputs = {x, in[1], in[2], in[3]}, outputs = {y, in[1], in[2], out[3]};
        const Maps upstream = {dy, in[1], in[2], out[3]};
        done = (points[3] == 32 ? convolve_tiles16 : convolve_tiles8)(inputs, u, outputs, upstream, d_u, first, last);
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
    Size points[] = {back ? -1 : 1, POINTS, -1, C, -1};
    float *u = w ? take(&arrays, o[1], "u", "f", !back, 5, points) : NULL;
    const Size panels = points[2], panel = points[4];
    const int done = u && fits(C, panel) && require(panels * panel == K && 0 <= first && last <= panels, "panels in the kernel");
    if (done) {
        Py_BEGIN_ALLOW_THREADS
        for (Size k = first * panel; k < last * panel; k += panel) {
            if (back) (panel == 32 ? panel_from_points16 : panel_from_points8)(w, u, points[0], C, K, k);
            else (panel == 32 ? panel_to_points16 : panel_to_points8)(w, u, C, K, k);
        }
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
