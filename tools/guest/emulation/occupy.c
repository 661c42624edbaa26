/* A kernel module that lets a thread keep a guest's CPU busy at no cost to the host.
 *
 * ioctl(/dev/occupy, 0, NANOSECONDS) halts the CPU for that long, or until an interrupt. To the guest's
 * scheduler and counters the thread runs all the while, and is preempted as usual. So sixteen busy threads
 * stay parallel on a host of two cores, where spinning ones would queue for the host.
 */
#include <linux/fs.h>
#include <linux/hrtimer.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

/* The interrupt itself ends the halt. */
static enum hrtimer_restart expire(struct hrtimer *timer) { return HRTIMER_NORESTART; }

static long occupy(struct file *file, unsigned int command, unsigned long nanoseconds)
{
    struct hrtimer timer;

    hrtimer_init_on_stack(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED);
    timer.function = expire;
    local_irq_disable();
    hrtimer_start(&timer, nanoseconds, HRTIMER_MODE_REL_PINNED);
    if (!need_resched())
        raw_safe_halt();
    local_irq_enable();
    hrtimer_cancel(&timer);
    destroy_hrtimer_on_stack(&timer);
    return 0;
}

static const struct file_operations operations = {.owner = THIS_MODULE, .unlocked_ioctl = occupy};
static struct miscdevice device = {.minor = MISC_DYNAMIC_MINOR, .name = "occupy", .fops = &operations};
module_misc_device(device);
MODULE_DESCRIPTION("Busy time that costs a test guest's host nothing");
MODULE_LICENSE("Dual MIT/GPL");
