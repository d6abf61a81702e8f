/* Batch norm and the ReLU after it, for training: two passes over the maps in each direction.
 *
 * The maps are (rows, width), and every other array has a value for each column. The loops wait for memory, so the
 * compiler's plain vectors are enough. normalization.py cuts the rows into slices and does the arithmetic per channel.
 */
#include "_arrays.h"

/* With y = max(x * scale + shift, floor), and g the gradient of y where that maximum passes it on:
 *   MOMENTS        out = the sums of x - mean, and of its square
 *   FORWARD        out = y
 *   GRADIENT_SUMS  out = the sums of g, and of g * (x - mean)
 *   BACKWARD       out = g * scale + (x - mean) * slope + offset
 */
enum { MOMENTS, FORWARD, GRADIENT_SUMS, BACKWARD, JOBS };
enum { MEAN, SCALE, SHIFT, SLOPE, OFFSET, FACTORS }; /* the rows of `factors` */

#define COLUMNS for (Size j = 0; j < width; j++)

static void row(int job, Size width, const float *restrict x, const float *restrict dy, const float *restrict factors,
                float floor, float *restrict out, float *restrict second) {
    const float *mean = factors + MEAN * width, *scale = factors + SCALE * width, *shift = factors + SHIFT * width;
    const float *slope = factors + SLOPE * width, *offset = factors + OFFSET * width;
    if (job == MOMENTS) COLUMNS {
        const float centred = x[j] - mean[j];
        out[j] += centred, second[j] += centred * centred;
    }
    else if (job == FORWARD) COLUMNS {
        const float y = x[j] * scale[j] + shift[j];
        out[j] = y < floor ? floor : y; /* NaN stays NaN */
    }
    else if (job == GRADIENT_SUMS) COLUMNS {
        const float upstream = dy[j], g = x[j] * scale[j] + shift[j] > floor ? upstream : 0;
        out[j] += g, second[j] += g * (x[j] - mean[j]);
    }
    else COLUMNS {
        const float upstream = dy[j], g = x[j] * scale[j] + shift[j] > floor ? upstream : 0;
        out[j] = g * scale[j] + (x[j] - mean[j]) * slope[j] + offset[j];
    }
}

static PyObject *run(PyObject *module, PyObject *args) {
    Arrays arrays = {0};
    PyObject *o[4];
    int job;
    float floor;
    if (!PyArg_ParseTuple(args, "iOOOfO", &job, o, o + 1, o + 2, &floor, o + 3)) return NULL;
    if (job < 0 || job >= JOBS) return PyErr_Format(PyExc_ValueError, "The batch-norm kernel has no job %d.", job);
    const int sums = job == MOMENTS || job == GRADIENT_SUMS;
    Size shape[] = {-1, -1};
    const float *x = take(&arrays, o[0], "x", "f", 0, 2, shape);
    const float *dy = x ? take(&arrays, o[1], "dy", "f", 0, 2, shape) : NULL;
    const Size rows = shape[0], width = shape[1];
    const float *factors = dy ? take(&arrays, o[2], "factors", "f", 0, 2, (Size[]){FACTORS, width}) : NULL;
    float *out = factors ? take(&arrays, o[3], "out", "f", 1, 2, (Size[]){sums ? 2 : rows, width}) : NULL;
    if (out) {
        Py_BEGIN_ALLOW_THREADS
        if (sums) memset(out, 0, 2 * width * sizeof(float));
        for (Size at = 0; at < rows * width; at += width)
            row(job, width, x + at, dy + at, factors, floor, sums ? out : out + at, sums ? out + width : NULL);
        Py_END_ALLOW_THREADS
    }
    release(&arrays);
    return out ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"run", run, METH_VARARGS, "run(job, x, dy, factors, floor, out)"},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_normalization", "Batch norm and ReLU.", 0, functions};

PyMODINIT_FUNC PyInit__normalization(void) { return PyModuleDef_Init(&definition); }
