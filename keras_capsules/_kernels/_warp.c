/* Affine changes of 8-bit images with bilinear sampling, in place: what warp.py does in Keras ops. */
#include "_arrays.h"

typedef unsigned char Byte;

/* Up to three channels in 21 bits each, so that one multiplication weighs them all. Weights add up to 2^13. */
typedef unsigned long long Pixel;

#define INLINE static inline __attribute__((always_inline))
#define CHANNELS(c) _Pragma("GCC unroll 3") for (int c = 0; c < count; c++)

INLINE Pixel spread(const Byte *values, const int count) {
    Pixel pixel = 0;
    CHANNELS(c) pixel |= (Pixel)values[c] << 21 * c;
    return pixel;
}

/* `count` of an image's channels. `map` is {a, b, c, d, e, f}: the pixel (y, x) comes from row a y + b x + c and column
 * d y + e x + f. `framed` has room for the image and one pixel of border all round. */
INLINE void warp_some(Byte *out, const float *map, const Byte *border, Pixel *restrict framed, const Size *shape,
                      const int count) {
    const Byte *image = out;
    const Size height = shape[1], width = shape[2], channels = shape[3], stride = width + 2;
    const Pixel outside = spread(border, count), half = spread((Byte[]){1, 1, 1}, count) << 12;
    for (Size x = 0; x < stride; x++) framed[x] = framed[(height + 1) * stride + x] = outside;
    for (Pixel *row = framed + stride; row <= framed + height * stride; row += stride) {
        row[0] = row[width + 1] = outside;
        for (Size x = 1; x <= width; x++, image += channels) row[x] = spread(image, count);
    }
    for (Size y = 0; y < height; y++) {
        /* In the frame, with 20 bits after the point, of which 10 are used. */
        long long row = 1048576.0 * (map[0] * (double)y + map[2] + 1) + 512, down = 1048576.0 * map[1];
        long long column = 1048576.0 * (map[3] * (double)y + map[5] + 1) + 512, right = 1048576.0 * map[4];
        for (Size x = 0; x < width; x++, row += down, column += right, out += channels) {
            Pixel top = row >> 20, left = column >> 20, pixel = outside << 13;
            if (top <= (Pixel)height && left <= (Pixel)width) {
                const Pixel *corner = framed + top * stride + left, below = row >> 10 & 1023, across = column >> 10 & 1023;
                const Pixel last = below * across >> 7, second = 8 * across - last, third = 8 * below - last;
                pixel = (8192 - 8 * across - third) * corner[0] + second * corner[1] + third * corner[stride] +
                        last * corner[stride + 1];
            }
            CHANNELS(c) out[c] = (pixel + half) >> (21 * c + 13);
        }
    }
}

static PyObject *warp(PyObject *module, PyObject *args) {
    Arrays arrays = {0};
    PyObject *o[3];
    if (!PyArg_ParseTuple(args, "OOO", o, o + 1, o + 2)) return NULL;
    Size shape[] = {-1, -1, -1, -1};
    Byte *images = take(&arrays, o[0], "images", "B", 1, 4, shape);
    const float *maps = images ? take(&arrays, o[1], "maps", "f", 0, 2, (Size[]){shape[0], 6}) : NULL;
    const Byte *borders = maps ? take(&arrays, o[2], "borders", "B", 0, 2, (Size[]){shape[0], shape[3]}) : NULL;
    Byte *out = borders ? images : NULL;
    for (Size n = 0; out && n < 6 * shape[0]; n++) {
        if (maps[n] > -1e6f && maps[n] < 1e6f && shape[1] < 1 << 20 && shape[2] < 1 << 20) continue;
        PyErr_SetString(PyExc_ValueError, "The native kernel's maps or images are too large, or hold NaN.");
        out = NULL;
    }
    Pixel *framed = out ? malloc((shape[1] + 2) * (shape[2] + 2) * sizeof(Pixel)) : NULL;
    if (out && !framed) out = (Byte *)PyErr_NoMemory();
    if (out) {
        Py_BEGIN_ALLOW_THREADS
        const Size channels = shape[3], size = shape[1] * shape[2] * channels;
        for (Size n = 0; n < shape[0]; n++) {
            for (Size c = 0, at = n * size; c < channels; c += c + 3 <= channels ? 3 : 1) {
                const Byte *border = borders + n * channels + c;
                if (c + 3 <= channels) warp_some(out + at + c, maps + 6 * n, border, framed, shape, 3);
                else warp_some(out + at + c, maps + 6 * n, border, framed, shape, 1);
            }
        }
        Py_END_ALLOW_THREADS
    }
    free(framed);
    release(&arrays);
    return out ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"warp", warp, METH_VARARGS, "warp(images, maps, borders)"},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_warp", "Affine changes of 8-bit images.", 0, functions};

PyMODINIT_FUNC PyInit__warp(void) { return PyModuleDef_Init(&definition); }
