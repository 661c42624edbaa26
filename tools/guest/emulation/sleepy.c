/* A kernel module that stands in for a Xeon's idle states and RAPL meter.
 *
 * The kernel's own governor picks the states, so wake-ups and residencies are measured. The watts are a
 * MODEL over those, with assumed figures. Sibling threads are numbered 2k and 2k+1.
 *
 * /proc/sleepy has a line a core: WAKEUPS NANOSECONDS_IN_C6 MICROJOULES. Reading it wakes no CPU.
 */
#include <linux/cpu.h>
#include <linux/cpuidle.h>
#include <linux/module.h>
#include <linux/powercap.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/timekeeping.h>

enum { BUSY, C1, C1E, C6 };
/* Assumed for a core, which is in the state of its shallower thread. */
static const int milliwatts[] = {[BUSY] = 4000, [C1] = 1440, [C1E] = 880, [C6] = 100};
#define PACKAGE_MILLIWATTS 20000        /* Assumed for all but the cores. */
#define RANGE_MICROJOULES 262143328850  /* Where a real RAPL counter wraps. */
#define CORES (num_present_cpus() / 2)

static int wake_microjoules = 470; /* Leaving C6 costs what its target residency saves over C1E. */
module_param(wake_microjoules, int, 0644);

struct totals {
    u64 wakeups, deep_ns, picojoules;
};

static struct core {
    raw_spinlock_t lock;
    int state[2];
    u64 since;
    struct totals totals;
} cores[128];

static int depth(struct core *core) { return min(core->state[0], core->state[1]); }

/* Adds the time since the last call to the totals. The caller holds the lock. */
static void account(struct core *core)
{
    u64 now = max(core->since, ktime_get_mono_fast_ns()), elapsed = now - core->since;

    core->totals.picojoules += elapsed * milliwatts[depth(core)];
    if (depth(core) == C6)
        core->totals.deep_ns += elapsed;
    core->since = now;
}

static int change(unsigned int cpu, int state)
{
    struct core *core = &cores[cpu / 2];

    guard(raw_spinlock_irqsave)(&core->lock);
    account(core);
    if (depth(core) == C6)
        core->totals.picojoules += wake_microjoules * 1000000ULL;
    core->totals.wakeups += state == BUSY;
    core->state[cpu % 2] = state;
    return 0;
}

static struct totals read_totals(struct core *core)
{
    guard(raw_spinlock_irqsave)(&core->lock);
    account(core);
    return core->totals;
}

static int enter(struct cpuidle_device *device, struct cpuidle_driver *driver, int index)
{
    change(device->cpu, C1 + index);
    raw_safe_halt();
    raw_local_irq_disable();
    change(device->cpu, BUSY);
    return index;
}

static int going_online(unsigned int cpu) { return change(cpu, BUSY); }
static int gone_offline(unsigned int cpu) { return change(cpu, C6); }

/* The microseconds are those of intel_idle's table for Skylake servers. */
static struct cpuidle_driver driver = {
    .name = "sleepy",
    .owner = THIS_MODULE,
    .state_count = 3,
    .states = {
        {.name = "C1", .exit_latency = 2, .target_residency = 2, .enter = enter},
        {.name = "C1E", .exit_latency = 10, .target_residency = 20, .enter = enter},
        {.name = "C6", .exit_latency = 133, .target_residency = 600, .enter = enter},
    },
};

static int show(struct seq_file *file, void *unused)
{
    for (int i = 0; i < CORES; i++) {
        struct totals totals = read_totals(&cores[i]);

        seq_printf(file, "%llu %llu %llu\n", totals.wakeups, totals.deep_ns, totals.picojoules / 1000000);
    }
    return 0;
}

static int energy(struct powercap_zone *zone, u64 *microjoules)
{
    u64 picojoules = ktime_get_mono_fast_ns() * PACKAGE_MILLIWATTS;

    for (int i = 0; i < CORES; i++)
        picojoules += read_totals(&cores[i]).picojoules;
    *microjoules = picojoules / 1000000 % RANGE_MICROJOULES;
    return 0;
}

static int range(struct powercap_zone *zone, u64 *microjoules)
{
    *microjoules = RANGE_MICROJOULES;
    return 0;
}

static const struct powercap_zone_ops meter = {.get_energy_uj = energy, .get_max_energy_range_uj = range};

/* powercap demands these, even of a zone that has no limits. */
static int no_get(struct powercap_zone *zone, int id, u64 *value) { return -ENODATA; }
static int no_set(struct powercap_zone *zone, int id, u64 value) { return -ENODATA; }
static const struct powercap_zone_constraint_ops no_limits = {
    .get_power_limit_uw = no_get,
    .set_power_limit_uw = no_set,
    .get_time_window_us = no_get,
    .set_time_window_us = no_set,
};

static int __init start(void)
{
    struct powercap_control_type *rapl;

    if (CORES > ARRAY_SIZE(cores))
        return -E2BIG;
    for (int i = 0; i < CORES; i++) {
        raw_spin_lock_init(&cores[i].lock);
        cores[i].since = ktime_get_mono_fast_ns();
    }
    rapl = powercap_register_control_type(NULL, "intel-rapl", NULL);
    if (IS_ERR(rapl))
        return PTR_ERR(rapl);
    proc_create_single("sleepy", 0444, NULL, show);
    cpuhp_setup_state_nocalls(CPUHP_BP_PREPARE_DYN, "sleepy", going_online, gone_offline);
    return PTR_ERR_OR_ZERO(powercap_register_zone(NULL, rapl, "package-0", NULL, &meter, 0, &no_limits))
        ?: cpuidle_register(&driver, NULL);
}
module_init(start);
MODULE_DESCRIPTION("Idle states and a modelled energy meter for a test guest");
MODULE_LICENSE("Dual MIT/GPL");
