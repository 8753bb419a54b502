"""Regenerate ibspark/mad/_libibumad.py.

Parsing these declarations at every start would cost 50 ms; the generated module costs none, and
needs no compiler either.
"""

import sys

import cffi

DECLARATIONS = """
typedef struct {
    char ca_name[20];
    int portnum;
    unsigned base_lid, lmc, sm_lid, sm_sl, state, phys_state, rate;
    uint32_t capmask;
    uint64_t gid_prefix, port_guid;
    unsigned pkeys_size;
    uint16_t *pkeys;
    char link_layer[20];
} umad_port_t;

typedef struct {
    char ca_name[20];
    unsigned node_type;
    int numports;
    char fw_ver[20], ca_type[40], hw_ver[20];
    uint64_t node_guid, system_guid;
    umad_port_t *ports[10];
} umad_ca_t;

int umad_init(void);
int umad_get_cas_names(char cas[][20], int max);
int umad_get_ca(const char *ca_name, umad_ca_t *ca);
int umad_release_ca(umad_ca_t *ca);
int umad_open_port(const char *ca_name, int portnum);
int umad_close_port(int portid);
int umad_register(int portid, int mgmt_class, int version, uint8_t rmpp, long *method_mask);
int umad_unregister(int portid, int agentid);
int umad_send(int portid, int agentid, void *umad, int length, int timeout_ms, int retries);
int umad_recv(int portid, void *umad, int *length, int timeout_ms);
int umad_poll(int portid, int timeout_ms);
"""

if __name__ == "__main__":
    ffi = cffi.FFI()
    ffi.set_source("ibspark.mad._libibumad", None)
    ffi.cdef(DECLARATIONS)
    ffi.emit_python_code(sys.argv[1] if len(sys.argv) > 1 else "ibspark/mad/_libibumad.py")
