/* Preloaded into mstflint 4.31 so that it can run under libumad2sim.
 *
 * During an MCC burn mstflint opens a second port, closes it and goes on with the first, and
 * libumad2sim crashes on the next reply. Here the port is opened once, each class is registered
 * once, and neither is ever given back. No MAD is added, dropped or changed.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

/* mstflint loads libibumad with dlopen, so RTLD_NEXT would not find it. */
static void *real(const char *name)
{
    return dlsym(dlopen("libibumad.so.3", RTLD_NOW), name);
}

int umad_open_port(const char *adapter, int number)
{
    static int port = -1;
    if (port < 0)
        port = ((int (*)(const char *, int))real("umad_open_port"))(adapter, number);
    return port;
}

int umad_register(int port, int mad_class, int version, uint8_t rmpp, long *methods)
{
    static int agent_plus_one[256];
    int *known = &agent_plus_one[mad_class & 0xff];
    if (*known <= 0)
        *known = 1 + ((int (*)(int, int, int, uint8_t, long *))real("umad_register"))(
                         port, mad_class, version, rmpp, methods);
    return *known - 1;
}

int umad_unregister(int port, int agent) { return 0; }

int umad_close_port(int port) { return 0; }
