#include "smoother.h"

#include <stdlib.h>
#include <string.h>

#include "filter.h"

#define LOW_NOISE 1e5       /* a signal's variance from which variances need the square-root form */
#define CHUNK_BYTES 1500000 /* of records: what stays in a cache */
#define HALO_STEPS 100      /* finding a halo costs as much as following a target this far */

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
    double reach;
    double *means, *variances;
    long capacity;
    double *times, *values;
    struct events chunk;
    struct belief *ahead, *behind;
    struct root root;
    char *checkpoints;
    struct place *places;
};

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

/* How many of the samples after a target matter to it. */
static long samples_after(const struct smoother *s, long target)
{
    double time = s->targets[target];
    return halo_edge(s->kernel, s->series, time, s->reach, 1) -
           count_until(s->series.times, s->series.count, time, 0);
}

/* Whether a stretch fits one chunk, and following each of its targets costs less than the way back. */
static int is_sparse(const struct smoother *s, struct place at, struct place end)
{
    long targets = end.target - at.target, events = end.sample - at.sample + targets;
    return s->variances && s->model.nodes && events <= s->capacity &&
           targets * (samples_after(s, at.target) + HALO_STEPS) < events * s->model.size / 3;
}

static enum status follow_targets(struct smoother *s, struct place at, struct place end)
{
    long first = at.target;
    if (filter_chunk(s, &at, end, 1))
        return SINGULAR;
    for (long i = 0, target = first; target < end.target; i++)
        if (isnan(s->values[i]))
            filter_follow(&s->model, &s->chunk, i, samples_after(s, target++));
    collect(s, first, end.target);
    return OK;
}

/* From the samples and targets at `at`, up to those at `end`. */
static enum status smooth_window(struct smoother *s, struct place at, struct place end)
{
    const double *times = s->series.times;
    double from = s->targets[at.target];
    struct place lead = {count_until(times, s->series.count, from, 0), at.target};
    reset_belief(&s->model, s->ahead, at.sample < lead.sample ? times[at.sample] : from);
    if (lead.sample == end.sample)
        return filter_only(s, &at, end);
    if (filter_only(s, &at, lead))
        return SINGULAR;
    return is_sparse(s, at, end) ? follow_targets(s, at, end) : there_and_back(s, at, end);
}

/* A window takes in targets while their halos overlap, going by the most samples that it has seen in one.
 * Where halos are short, filtering them twice costs less than checkpoints do, so it ends with its chunk. */
static struct place window_end(const struct smoother *s, struct place at, long m)
{
    const double *times = s->series.times;
    long n = s->series.count, last = at.target, here = count_until(times, n, s->targets[last], 0);
    for (long halo = here - at.sample;;) {
        long spare = 2 * halo + 32, full = 3 * spare < s->capacity ? at.sample + s->capacity * 3 / 4 : n;
        for (; last + 1 < m; last++) {
            double next = s->targets[last + 1];
            if ((here + spare < n && times[here + spare] < next) || (full < n && times[full] < next))
                break;
            while (here < n && times[here] <= next)
                here++;
        }
        halo = halo_edge(s->kernel, s->series, s->targets[last], s->reach, 1) - here;
        if (halo <= spare || last + 1 == m)
            return (struct place){here + halo, last + 1};
    }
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
    struct smoother s = {kernel, .series = series, targets, reach, means, variances};
    build_model(&s.model, kernel, TOLERANCE);
    void *memory = allocate(&s, series.count + m);
    enum status status = memory ? OK : NO_MEMORY;
    for (struct place end = {0, 0}; end.target < m && !status;) {
        struct place at = {halo_edge(kernel, series, targets[end.target], reach, -1), end.target};
        end = window_end(&s, at, m);
        status = smooth_window(&s, at, end);
    }
    free(memory);
    return status;
}
