/* The binding: checks the arrays, releases the GIL and calls a kernel. _native.pyi describes each function.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "cg.h"
#include "intake.h"
#include "interrupt.h"
#include "likelihoods.h"
#include "product.h"
#include "scattered.h"
#include "smoother.h"
#include "toeplitz.h"

/* A borrowed array of doubles. Declared as ARRAY, it is released when its function returns. */
struct array {
    Py_buffer view;
    double *data;
    long count;
};

static void release(struct array *array) { PyBuffer_Release(&array->view); }

#define ARRAY(name) __attribute__((cleanup(release))) struct array name = {0}

static int require(int holds, const char *fault)
{
    if (!holds)
        PyErr_SetString(PyExc_ValueError, fault);
    return holds;
}

static int borrow(PyObject *object, struct array *array, int flags)
{
    if (PyObject_GetBuffer(object, &array->view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT))
        return 0;
    array->data = array->view.buf;
    array->count = array->view.len / sizeof(double);
    return require(!strcmp(array->view.format, "d"), "arrays must hold aligned float64");
}

static int input(PyObject *object, void *array) { return borrow(object, array, 0); }

static int output(PyObject *object, void *array) { return borrow(object, array, PyBUF_WRITABLE); }

static int optional_output(PyObject *object, void *array)
{
    return object == Py_None || output(object, array);
}

static int terms(PyObject *object, void *address)
{
    struct kernel *kernel = address;
    Py_ssize_t count = PyTuple_Size(object);
    if (count < 0 || !require(0 < count && count <= MAX_TERMS, "too few or too many terms"))
        return 0;
    kernel->count = (int)count;
    for (int i = 0; i < count; i++) {
        struct term *term = &kernel->terms[i];
        if (!PyArg_Parse(PyTuple_GET_ITEM(object, i), "(idd)", &term->order, &term->length,
                         &term->variance) ||
            !require(0 <= term->order && term->order <= MAX_ORDER && term->length > 0,
                     "a term is out of range"))
            return 0;
        term->variance *= term->variance;
    }
    return 1;
}

static int fit(int holds) { return require(holds, "the arrays' sizes do not fit"); }

static int precision(double eps) { return require(LEAST_EPS <= eps && eps < 1, "eps is out of range"); }

static PyObject *raise_for(enum status status)
{
    static const char *const causes[] = {
        [SINGULAR] = "the covariance matrix is singular to working precision",
        [NOT_CONVERGED] = "the solver did not converge",
    };
    if (status == NO_MEMORY)
        return PyErr_NoMemory();
    PyErr_SetString(PyExc_ArithmeticError, causes[status]);
    return NULL;
}

static PyObject *none_unless(enum status status) { return status ? raise_for(status) : Py_NewRef(Py_None); }

/* Tens of milliseconds: prompt for a person, and seldom enough that waiting for the GIL costs little. */
#define WORK_BETWEEN_SIGNALS 200000000

static _Thread_local struct {
    long work;
    int raised; /* by a signal's handler */
} this_call;

int interrupted(long work)
{
    if (!this_call.raised && (this_call.work += work) > WORK_BETWEEN_SIGNALS) {
        PyGILState_STATE state = PyGILState_Ensure();
        this_call.raised = PyErr_CheckSignals();
        this_call.work = 0;
        PyGILState_Release(state);
    }
    return this_call.raised;
}

/* Returns from the function if a signal's handler raised an exception meanwhile. */
#define WITHOUT_GIL(statement)             \
    this_call.work = this_call.raised = 0; \
    Py_BEGIN_ALLOW_THREADS statement;      \
    Py_END_ALLOW_THREADS;                  \
    if (this_call.raised)                  \
        return NULL;

static PyObject *py_take_in(PyObject *self, PyObject *args)
{
    ARRAY(times);
    ARRAY(values);
    ARRAY(out);
    int center;
    if (!PyArg_ParseTuple(args, "O&O&pO&", input, &times, input, &values, &center, output, &out) ||
        !fit(times.count && times.count == values.count && out.count == 2 * times.count))
        return NULL;
    return PyFloat_FromDouble(take_in(times.data, values.data, times.count, center, out.data));
}

static PyObject *py_is_sorted(PyObject *self, PyObject *object)
{
    ARRAY(x);
    return input(object, &x) ? PyBool_FromLong(ascending(x.data, x.count)) : NULL;
}

static PyObject *py_gauss_boxes(PyObject *self, PyObject *args)
{
    struct gauss_plan plan;
    double length, eps;
    if (!PyArg_ParseTuple(args, "dd", &length, &eps) || !precision(eps))
        return NULL;
    gauss_boxes(&plan, length, eps);
    return Py_BuildValue("di", plan.width, plan.reach);
}

static enum status transform(double length, double eps, struct array *x, struct array *weights,
                             struct array *targets, double *out)
{
    struct gauss_plan *plan = gauss_plan(length, eps);
    if (!plan)
        return NO_MEMORY;
    gauss_transform(plan, x->data, weights->data, x->count, targets->data, targets->count, out);
    free(plan);
    return OK;
}

static PyObject *py_gauss_transform(PyObject *self, PyObject *args)
{
    ARRAY(x);
    ARRAY(weights);
    ARRAY(targets);
    ARRAY(out);
    double length, eps;
    enum status status;
    if (!PyArg_ParseTuple(args, "O&O&O&ddO&", input, &x, input, &weights, input, &targets, &length, &eps,
                          output, &out) ||
        !fit(x.count == weights.count && targets.count == out.count) || !precision(eps))
        return NULL;
    WITHOUT_GIL(status = transform(length, eps, &x, &weights, &targets, out.data))
    return none_unless(status);
}

static enum status multiply(const struct kernel *kernel, struct array *x, struct array *weights,
                            struct array *targets, double *out)
{
    struct product product;
    enum status status = plan_product(&product, kernel, targets->count);
    if (!status)
        multiply_kernel(&product, x->data, weights->data, x->count, targets->data, targets->count, out);
    free_product(&product);
    return status;
}

static PyObject *py_multiply(PyObject *self, PyObject *args)
{
    ARRAY(x);
    ARRAY(weights);
    ARRAY(targets);
    ARRAY(out);
    struct kernel kernel;
    enum status status;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", terms, &kernel, input, &x, input, &weights, input, &targets,
                          output, &out) ||
        !fit(x.count == weights.count && targets.count == out.count))
        return NULL;
    WITHOUT_GIL(status = multiply(&kernel, &x, &weights, &targets, out.data))
    return none_unless(status);
}

static PyObject *py_solve(PyObject *self, PyObject *args)
{
    ARRAY(times);
    ARRAY(b);
    ARRAY(out);
    struct kernel kernel;
    enum status status;
    if (!PyArg_ParseTuple(args, "O&O&O&O&", terms, &kernel, input, &times, input, &b, output, &out) ||
        !fit(times.count && b.count % times.count == 0 && b.count == out.count))
        return NULL;
    WITHOUT_GIL(status = solve_cg(&kernel, times.data, times.count, b.data, b.count / times.count, out.data))
    return none_unless(status);
}

static PyObject *py_halo(PyObject *self, PyObject *args)
{
    struct kernel kernel;
    long count;
    return PyArg_ParseTuple(args, "O&l", terms, &kernel, &count) ? PyFloat_FromDouble(halo(&kernel, count))
                                                                 : NULL;
}

static PyObject *py_smooth(PyObject *self, PyObject *args)
{
    ARRAY(times);
    ARRAY(values);
    ARRAY(targets);
    ARRAY(means);
    ARRAY(variances);
    struct kernel kernel;
    double reach;
    enum status status;
    if (!PyArg_ParseTuple(args, "O&O&O&dO&O&O&", terms, &kernel, input, &times, input, &values, &reach, input,
                          &targets, output, &means, optional_output, &variances) ||
        !fit(times.count == values.count && targets.count && targets.count == means.count &&
             (!variances.data || variances.count == means.count)))
        return NULL;
    struct series series = {times.count, times.data, values.data};
    WITHOUT_GIL(status =
                    smooth(&kernel, series, reach, targets.data, targets.count, means.data, variances.data))
    return none_unless(status);
}

/* A step above zero means Whittle's likelihood, of an overlap and a periodogram. */
static PyObject *py_maximize(PyObject *self, PyObject *args)
{
    ARRAY(first);
    ARRAY(second);
    ARRAY(bounds);
    ARRAY(starts);
    struct search search;
    double step;
    enum status status;
    if (!PyArg_ParseTuple(args, "O&O&dO&O&O&li", input, &first, input, &second, &step, terms, &search.kernel,
                          input, &bounds, output, &starts, &search.descents, &search.max_steps))
        return NULL;
    long size = 2 * search.kernel.count, n = first.count;
    if (!fit(bounds.count == 2 * size && starts.count && starts.count % size == 0) ||
        !fit(step > 0 ? 2 <= n && n < INT_MAX / 2 && second.count == n / 2 + 1 : n && second.count == n))
        return NULL;
    search.lower = bounds.data, search.upper = bounds.data + size;
    search.starts = starts.data, search.start_count = starts.count / size;
    WITHOUT_GIL(status = step > 0 ? maximize_whittle(first.data, second.data, n, step, &search)
                                  : maximize_exact(first.data, second.data, n, &search))
    return status ? raise_for(status) : Py_BuildValue("ddd", search.noise, search.cost, search.misfit);
}

static PyObject *py_durbin(PyObject *self, PyObject *args)
{
    ARRAY(column);
    ARRAY(first);
    ARRAY(scratch);
    double log_determinant;
    if (!PyArg_ParseTuple(args, "O&O&O&", input, &column, output, &first, output, &scratch) ||
        !fit(column.count && first.count == column.count && scratch.count == column.count))
        return NULL;
    WITHOUT_GIL(log_determinant = durbin(column.data, column.count, first.data, scratch.data))
    return PyFloat_FromDouble(log_determinant);
}

static int as_points(struct array *array, const struct kernel *kernel, struct points *points)
{
    if (!fit(array->view.ndim == 3 && array->view.shape[0] == kernel->count && array->view.shape[1]))
        return 0;
    *points = (struct points){array->view.shape[1], array->view.shape[2], array->data};
    return 1;
}

static PyObject *py_add_covariances(PyObject *self, PyObject *args)
{
    ARRAY(X);
    ARRAY(Z);
    ARRAY(out);
    struct kernel kernel;
    struct points left, right;
    int upper;
    if (!PyArg_ParseTuple(args, "O&O&O&pO&", terms, &kernel, input, &X, input, &Z, &upper, output, &out) ||
        !as_points(&X, &kernel, &left) || !as_points(&Z, &kernel, &right) ||
        !fit(left.dimensions == right.dimensions && out.count == left.count * right.count))
        return NULL;
    WITHOUT_GIL(add_covariances(&kernel, left, right, upper, out.data))
    Py_RETURN_NONE;
}

static PyObject *py_add_derivatives(PyObject *self, PyObject *args)
{
    ARRAY(X);
    ARRAY(inverse);
    ARRAY(weights);
    ARRAY(products);
    ARRAY(traces);
    struct kernel kernel;
    struct points points;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&", terms, &kernel, input, &X, input, &inverse, input, &weights,
                          output, &products, output, &traces) ||
        !as_points(&X, &kernel, &points) ||
        !fit(weights.count == points.count && inverse.count == points.count * points.count &&
             traces.count == kernel.count * (points.dimensions + 2) &&
             products.count == traces.count * points.count))
        return NULL;
    WITHOUT_GIL(add_derivatives(&kernel, points, inverse.data, weights.data, products.data, traces.data))
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"add_covariances", py_add_covariances, METH_VARARGS, NULL},
    {"add_derivatives", py_add_derivatives, METH_VARARGS, NULL},
    {"durbin", py_durbin, METH_VARARGS, NULL},
    {"gauss_boxes", py_gauss_boxes, METH_VARARGS, NULL},
    {"gauss_transform", py_gauss_transform, METH_VARARGS, NULL},
    {"halo", py_halo, METH_VARARGS, NULL},
    {"is_sorted", py_is_sorted, METH_O, NULL},
    {"maximize", py_maximize, METH_VARARGS, NULL},
    {"multiply", py_multiply, METH_VARARGS, NULL},
    {"smooth", py_smooth, METH_VARARGS, NULL},
    {"solve", py_solve, METH_VARARGS, NULL},
    {"take_in", py_take_in, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntMacro(module, MAX_TERMS))
        Py_CLEAR(module);
    return module;
}
