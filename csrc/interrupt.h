/* How a long loop lets its caller stop it, as Ctrl-C does. */
#ifndef GPENERGYD_INTERRUPT_H
#define GPENERGYD_INTERRUPT_H

/* Reports work done or about to be, in multiply-adds. Once this returns true it goes on doing so, and the
 * kernel should return at once, with any result. The binding defines it. */
int interrupted(long work);

#endif
