/* The native routing kernel: Python's side of it, the checks of every argument, and the choice of instructions.
 *
 * The arithmetic is in _routing_lanes.h, which is compiled once for each vector width. sweeps.py cuts the inputs into
 * slices and runs them in threads.
 */
#include "_arrays.h"

/* With V = W u the votes, c the couplings and v, v2 the first two of `vectors`:
 *   SUM        out += sum over inputs of c V
 *   AGREE      out  = V . v
 *   ROUTE      SUM with c = softmax(V . v)
 *   ROUTE_BACK out += the gradient of v, if v2 is that of ROUTE's result
 *   GRADIENTS  out, d_kernel = the gradients of u and W, if v is that of SUM's result, and each further pair of
 *              vectors is the v and v2 of a ROUTE
 */
enum { SUM, AGREE, ROUTE, ROUTE_BACK, GRADIENTS, JOBS };

enum { GROUP = 8 }; /* both capsule sizes are padded with zeros to a multiple of this */

typedef struct {
    int job;
    Size batch, positions, types, input_dim, outputs, dim; /* as in u and kernel */
    Size tiles, padded_input_dim, padded_dim, count;       /* as in vectors */
    Size start, stop;                                      /* the types to work on */
    const float *u;                                        /* (batch, positions, types, input_dim) */
    const float *kernel;                                   /* (types, input_dim, outputs, dim) */
    const float *vectors;                                  /* (count, tiles, outputs, padded_dim, lanes) */
    const float *couplings;                                /* (batch, positions, types, outputs), or NULL */
    float coupling;                                        /* the value of all couplings, if those are NULL */
    float *out, *d_kernel;
} Task;

static inline Size smaller(Size a, Size b) { return a < b ? a : b; }

/* Memory that is needed soon. It is fetched a little at a time, so that waiting for it overlaps with arithmetic. */
typedef struct {
    const float *start;
    Size left;
} Ahead;

static inline void fetch(Ahead *ahead) {
    if (ahead->left < 48) return;
    for (int line = 0; line < 3; line++) __builtin_prefetch(ahead->start + 16 * line, 0, 2);
    ahead->start += 48, ahead->left -= 48;
}

#if defined(__x86_64__)
#include <cpuid.h>

#define LANES 16
#define ABREAST 2
#define TARGET __attribute__((target("avx512f")))
#include "_routing_lanes.h"

#define LANES 8
#define ABREAST 1
#define TARGET __attribute__((target("avx2,fma")))
#include "_routing_lanes.h"
#define ABREAST 1
#else
#define ABREAST 2 /* Arm has 32 vector registers */
#endif

#define LANES 4
#define TARGET
#include "_routing_lanes.h"

static int widest = 4; /* the most lanes that this CPU and its operating system run */

/* Without __builtin_cpu_supports, which needs a library that MSVC's linker does not add. */
static void ask_cpu(void) {
#if defined(__x86_64__)
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_FMA)) return;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system saves */
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || (saved & 6) != 6) return;
#if defined(__APPLE__)
    saved |= 0xe0; /* macOS starts to save AVX-512's registers at their first use */
#endif
    widest = b & bit_AVX512F && (saved & 0xe0) == 0xe0 ? 16 : 8;
#endif
}

static int (*worker(int lanes))(const Task *) {
#if defined(__x86_64__)
    if (lanes == 16 && widest >= 16) return work_16;
    if (lanes == 8 && widest >= 8) return work_8;
#endif
    return lanes == 4 ? work_4 : NULL;
}

static PyObject *runs(PyObject *module, PyObject *lanes) {
    long value = PyLong_AsLong(lanes);
    if (value == -1 && PyErr_Occurred()) return NULL;
    return PyBool_FromLong(value > 0 && value <= 16 && worker((int)value));
}

static PyObject *compiler(PyObject *module, PyObject *unused) {
#if defined(__clang__) && defined(_MSC_VER)
    return PyUnicode_FromFormat("clang-cl %d", __clang_major__);
#elif defined(__clang__)
    return PyUnicode_FromFormat("Clang %d", __clang_major__);
#else
    return PyUnicode_FromFormat("GCC %d", __GNUC__);
#endif
}

static Size padded(Size size) { return (size + GROUP - 1) / GROUP * GROUP; }

/* Fills in a task's sizes and arrays. Returns 0, or -1 with an exception set. */
static int prepare(Task *t, Arrays *arrays, int lanes, PyObject *const objects[6]) {
    Size u[] = {-1, -1, -1, -1};
    if (!(t->u = take(arrays, objects[0], "u", "f", 0, 4, u))) return -1;
    Size kernel[] = {u[2], u[3], -1, -1};
    if (!(t->kernel = take(arrays, objects[1], "kernel", "f", 0, 4, kernel))) return -1;
    t->batch = u[0], t->positions = u[1], t->types = u[2], t->input_dim = u[3];
    t->outputs = kernel[2], t->dim = kernel[3];
    t->tiles = (t->batch + lanes - 1) / lanes;
    t->padded_input_dim = padded(t->input_dim), t->padded_dim = padded(t->dim);

    Size couplings[] = {t->batch, t->positions, t->types, t->outputs};
    Size vectors[] = {t->job == GRADIENTS ? -1 : t->job == ROUTE_BACK ? 2 : 1, t->tiles, t->outputs, t->padded_dim, lanes};
    if (t->job != SUM) {
        if (!(t->vectors = take(arrays, objects[2], "vectors", "f", 0, 5, vectors))) return -1;
        t->count = vectors[0];
    }
    if (objects[3] != Py_None && !(t->couplings = take(arrays, objects[3], "couplings", "f", 0, 4, couplings))) return -1;
    Size *out = t->job == GRADIENTS ? u : t->job == AGREE ? couplings : vectors + 1;
    if (!(t->out = take(arrays, objects[4], "out", "f", 1, 4, out))) return -1;
    if (t->job == GRADIENTS && !(t->d_kernel = take(arrays, objects[5], "d_kernel", "f", 1, 4, kernel))) return -1;
    if (t->start < 0 || t->start > t->stop || t->stop > t->types || (t->job == GRADIENTS && t->count % 2 == 0)) {
        PyErr_SetString(PyExc_ValueError, "The routing kernel's range of types, or its number of vectors, is wrong.");
        return -1;
    }
    return 0;
}

static PyObject *run(PyObject *module, PyObject *args) {
    Task task = {0};
    Arrays arrays = {0};
    PyObject *o[6];
    int lanes;
    if (!PyArg_ParseTuple(args, "iinnOOOOfOO", &task.job, &lanes, &task.start, &task.stop, o, o + 1, o + 2, o + 3,
                          &task.coupling, o + 4, o + 5))
        return NULL;
    int (*work)(const Task *) = worker(lanes);
    if (!work || task.job < 0 || task.job >= JOBS)
        return PyErr_Format(PyExc_ValueError, "The routing kernel has no job %d on %d lanes here.", task.job, lanes);
    int failed = prepare(&task, &arrays, lanes, o);
    if (!failed) {
        Py_BEGIN_ALLOW_THREADS
        failed = work(&task);
        Py_END_ALLOW_THREADS
        if (failed) PyErr_NoMemory();
    }
    release(&arrays);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"compiler", compiler, METH_NOARGS, "The name of the compiler that built this module."},
    {"runs", runs, METH_O, "runs(lanes): whether this CPU has vectors of that many floats."},
    {"run", run, METH_VARARGS, "run(job, lanes, start, stop, u, kernel, vectors, couplings, coupling, out, d_kernel)"},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_routing", "The native routing kernel.", 0, functions};

PyMODINIT_FUNC PyInit__routing(void) {
    ask_cpu();
    return PyModuleDef_Init(&definition);
}
