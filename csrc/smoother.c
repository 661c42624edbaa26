#include "smoother.h"

#include <stdlib.h>
#include <string.h>

#include "filter.h"

#define TOLERANCE 1e-9      /* of a posterior, as a share of the data's spread */
#define LOW_NOISE 1e5       /* a signal's variance from which variances need the square-root form */
#define CHUNK_BYTES 1500000 /* of records: what stays in a cache */

/* Samples and targets that have not been filtered yet, or that end a stretch. */
struct place {
    long sample, target;
};

/* Records are kept for one chunk of events. The way back filters each earlier chunk again, from a checkpoint:
 * that costs no more than the page faults of keeping them all. */
struct smoother {
    const struct kernel *kernel;
    struct model model;
    struct series series;
    const double *targets;
    double *means, *variances;
    long capacity;
    double *times, *values;
    struct events chunk;
    struct belief *ahead, *behind;
    struct root root;
    char *checkpoints;
    struct place *places;
};

/* Among `count` samples in a stretch `span` wide. They slow the decay most when spread evenly over it. */
static double halo_among(const struct kernel *kernel, long count, double span)
{
    double signal = signal_variance(kernel), longest = 0;
    double foldings = -log(TOLERANCE) + log1p(signal) / 2;
    for (int i = 0; i < kernel->count; i++) {
        const struct term *term = &kernel->terms[i];
        /* A Matérn posterior forgets at least as fast as its prior. A squared exponential's rings for longer:
         * it decays at the imaginary part of the frequency where its spectrum equals minus the noise's. */
        double share = 3 * term->length < span ? 3 * term->length / span : 1;
        double level = log1p(term->variance * (1 + count * share));
        double lengths = term->order ? (foldings + 3 * (term->order - 1)) / sqrt(2 * term->order - 1)
                                     : foldings / sqrt(hypot(level, M_PI) - level);
        longest = fmax(longest, lengths * term->length);
    }
    return longest;
}

double halo(const struct kernel *kernel, long count) { return halo_among(kernel, count, 0); }

/* How many of the sorted times are at most `limit`, or if strict below it. */
static long count_until(const double *times, long count, double limit, int strict)
{
    long low = 0;
    while (low < count) {
        long middle = low + (count - low) / 2;
        if (strict ? times[middle] < limit : times[middle] <= limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* Filters the next chunk of samples and targets, merged. At equal times the samples come first. */
static enum status filter_chunk(struct smoother *s, struct place *at, struct place end, int recorded)
{
    const double *times = s->series.times;
    long count = 0, i = at->sample, j = at->target;
    for (; count < s->capacity && (i < end.sample || j < end.target); count++)
        if (j == end.target || (i < end.sample && times[i] <= s->targets[j]))
            s->times[count] = times[i], s->values[count] = s->series.values[i++];
        else
            s->times[count] = s->targets[j++], s->values[count] = NAN;
    *at = (struct place){i, j};
    s->chunk.count = count;
    struct events events = s->chunk;
    events.records = recorded ? events.records : NULL;
    return filter_forward(&s->model, s->ahead, &events);
}

/* Copies out the chunk's targets, from `target` up to `end`. */
static void collect(const struct smoother *s, long target, long end)
{
    for (long i = 0; i < s->chunk.count && target < end; i++)
        if (isnan(s->values[i])) {
            s->means[target] = s->chunk.means[i];
            if (s->variances)
                s->variances[target] = s->chunk.variances[i] < 1 ? 1 : s->chunk.variances[i];
            target++;
        }
}

/* A stretch that needs no way back: no sample follows a target. */
static enum status filter_only(struct smoother *s, struct place *at, struct place end)
{
    while (at->sample < end.sample || at->target < end.target) {
        long target = at->target;
        if (filter_chunk(s, at, end, 0))
            return SINGULAR;
        collect(s, target, at->target);
    }
    return OK;
}

static enum status there_and_back(struct smoother *s, struct place at, struct place end)
{
    size_t bytes = belief_bytes(&s->model);
    long chunks = (end.sample - at.sample + end.target - at.target + s->capacity - 1) / s->capacity;
    for (long c = 0; c < chunks; c++) {
        memcpy(s->checkpoints + c * bytes, s->ahead, bytes);
        s->places[c] = at;
        if (c < chunks - 1 && filter_chunk(s, &at, end, 0))
            return SINGULAR;
    }
    reset_belief(&s->model, s->behind, 0);
    s->root.count = 0;
    int rooted = s->variances && s->model.variance > LOW_NOISE;
    for (long c = chunks - 1; c >= 0; c--) {
        memcpy(s->ahead, s->checkpoints + c * bytes, bytes);
        at = s->places[c];
        if (filter_chunk(s, &at, end, 1))
            return SINGULAR;
        filter_backward(&s->model, s->behind, &s->chunk, s->variances && !rooted);
        if (rooted)
            filter_variances(&s->model, &s->root, &s->chunk);
        collect(s, s->places[c].target, at.target);
    }
    return OK;
}

/* The first sample that matters to a target or, with direction 1, the end of those that do. */
static long halo_edge(const struct smoother *s, double target, double reach, int direction)
{
    const double *times = s->series.times;
    long inner = count_until(times, s->series.count, target, direction > 0);
    long outer = count_until(times, s->series.count, target + direction * reach, direction < 0);
    /* The reach allows for any crowd of samples. Those that are there may need less. */
    reach = fmin(reach, halo_among(s->kernel, labs(outer - inner), reach));
    return count_until(times, s->series.count, target + direction * reach, direction < 0);
}

/* Targets first..last, whose halos overlap. */
static enum status smooth_window(struct smoother *s, long first, long last, double reach)
{
    const double *times = s->series.times;
    double from = s->targets[first];
    struct place at = {halo_edge(s, from, reach, -1), first};
    struct place lead = {count_until(times, s->series.count, from, 0), first};
    struct place end = {halo_edge(s, s->targets[last], reach, 1), last + 1};
    reset_belief(&s->model, s->ahead, at.sample < lead.sample ? times[at.sample] : from);
    if (lead.sample == end.sample)
        return filter_only(s, &at, end);
    return filter_only(s, &at, lead) ? SINGULAR : there_and_back(s, at, end);
}

/* The last target of the window that starts at `first`. Where halos are short, filtering them twice costs
 * less than checkpoints do, so the window ends with its chunk. */
static long window_end(const struct smoother *s, long first, long m, double reach)
{
    const double *times = s->series.times, *targets = s->targets;
    long full = count_until(times, s->series.count, targets[first], 0) + s->capacity * 3 / 4, last = first;
    double limit =
        full < s->series.count && times[full] > targets[first] + 6 * reach ? times[full] : INFINITY;
    while (last + 1 < m && targets[last + 1] - targets[last] <= 2 * reach && targets[last + 1] < limit)
        last++;
    return last;
}

/* Returns the one allocation that everything points into. */
static void *allocate(struct smoother *s, long events)
{
    long width = record_size(&s->model) + 4, most = CHUNK_BYTES / (width * sizeof(double));
    s->capacity = events < most ? events : most;
    size_t bytes = belief_bytes(&s->model), chunks = events / s->capacity + 1;
    char *memory = allocate_aligned((5 + chunks) * bytes + chunks * sizeof *s->places +
                                    s->capacity * width * sizeof(double));
    if (!memory)
        return NULL;
    s->ahead = (struct belief *)memory;
    s->behind = (struct belief *)(memory + bytes);
    s->root.rows = (double *)(memory + 2 * bytes);
    s->checkpoints = memory + 5 * bytes;
    s->chunk.records = (double *)(s->checkpoints + chunks * bytes);
    s->chunk.times = s->times = s->chunk.records + s->capacity * record_size(&s->model);
    s->chunk.values = s->values = s->times + s->capacity;
    s->chunk.means = s->values + s->capacity;
    s->chunk.variances = s->chunk.means + s->capacity;
    s->places = (struct place *)(s->chunk.variances + s->capacity);
    return memory;
}

enum status smooth(const struct kernel *kernel, struct series series, double reach, const double *targets,
                   long m, double *means, double *variances)
{
    struct smoother s = {
        .kernel = kernel, .series = series, .targets = targets, .means = means, .variances = variances};
    build_model(&s.model, kernel, TOLERANCE);
    void *memory = allocate(&s, series.count + m);
    enum status status = memory ? OK : NO_MEMORY;
    for (long first = 0, last = 0; first < m && !status; first = last + 1) {
        last = window_end(&s, first, m, reach);
        status = smooth_window(&s, first, last, reach);
    }
    free(memory);
    return status;
}
