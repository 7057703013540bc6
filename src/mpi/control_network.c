/* Finds the management interface, and selects it through the MPI libraries' variables. */
#include "mpi/control_network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/string_util.h"
#include "mpi/mpi_transport.h"

/* The kernel lists the routes to one destination by ascending metric. */
static struct short_string find_default_route_interface(void) {
    struct short_string interface = {};
    char line[256], name[16], destination[9], mask[9];
    FILE *routes = fopen("/proc/net/route", "re");
    while (routes && !*interface.string && fgets(line, sizeof line, routes))
        if (sscanf(line, "%15s %8s %*s %*s %*s %*s %*s %8s", name, destination, mask) == 3 &&
            strcmp(destination, "00000000") == 0 && strcmp(mask, "00000000") == 0 && *name != '*')
            STRING_COPY(interface.string, name);
    if (routes)
        fclose(routes);
    return interface;
}

/* Returns the interface, other than the loopback, whose IPv4 subnet contains `host`; or "". */
static struct short_string find_subnet_interface(const char *host) {
    struct short_string interface = {};
    struct addrinfo *addresses = nullptr;
    struct ifaddrs *interfaces = nullptr;
    if (getaddrinfo(host, nullptr, &(struct addrinfo){.ai_family = AF_INET}, &addresses) != 0)
        return interface;
    in_addr_t address = ((struct sockaddr_in *)addresses->ai_addr)->sin_addr.s_addr;
    freeaddrinfo(addresses);
    if (ntohl(address) >> 24 == IN_LOOPBACKNET || getifaddrs(&interfaces) != 0)
        return interface;
    for (const struct ifaddrs *entry = interfaces; entry && !*interface.string;
         entry = entry->ifa_next)
        if (entry->ifa_addr && entry->ifa_addr->sa_family == AF_INET &&
            !((((struct sockaddr_in *)entry->ifa_addr)->sin_addr.s_addr ^ address) &
              ((struct sockaddr_in *)entry->ifa_netmask)->sin_addr.s_addr))
            STRING_COPY(interface.string, entry->ifa_name);
    freeifaddrs(interfaces);
    return interface;
}

/* The interface of the default route, or else that towards the launcher's PMIx server, or else that
 * of the host name. Returns "" if there is none. */
static struct short_string find_management_interface(void) {
    struct short_string interface = find_default_route_interface();
    const char *uri = getenv("PMIX_SERVER_URI2"), *server = uri ? strstr(uri, "tcp4://") : nullptr;
    char host[256] = "";
    if (!*interface.string && server && sscanf(server, "tcp4://%15[0-9.]", host) == 1)
        interface = find_subnet_interface(host);
    if (!*interface.string && gethostname(host, sizeof host - 1) == 0)
        interface = find_subnet_interface(host);
    return interface;
}

static void select_interface(const char *interface) {
    /* Open MPI disables TCP if it has both an include and an exclude list, even from a file. */
    unsetenv("OMPI_MCA_btl_tcp_if_exclude");
    setenv("OMPI_MCA_mca_base_param_files", "none", 1);
    setenv("OMPI_MCA_btl_tcp_if_include", interface, 1);
    setenv("UCX_NET_DEVICES", interface, 1);
    setenv("FI_TCP_IFACE", interface, 1);
}

/* setenv invalidates the result of getenv, so this returns a copy; "" if `name` is unset. */
static struct short_string copy_variable(const char *name) {
    struct short_string copy = {};
    const char *value = getenv(name);
    STRING_COPY(copy.string, value ? value : "");
    return copy;
}

static void select_tcp_providers(void) {
    char version[64];
    setenv("UCX_TLS", "self,sm,tcp", 1);
    setenv("FI_PROVIDER", "tcp", 1);
    /* Cray MPICH names its provider itself. Other MPICH builds warn about this variable. */
    mpi_transport_get_version(version, sizeof version);
    if (strcasestr(version, "cray"))
        setenv("MPICH_OFI_USE_PROVIDER", "tcp;ofi_rxm", 1);
}

void control_network_configure(const struct launch *launch) {
    struct short_string interface = copy_variable(CONTROL_INTERFACE_VARIABLE);
    if (strcasecmp(interface.string, "mpi") == 0)
        return;
    /* Probing for networks takes longer than a quick survey, and one node needs none. */
    bool uses_shared_memory =
        launch->is_single_node && !strstr(copy_variable("OMPI_MCA_btl").string, "tcp");
    setenv("OMPI_MCA_pml", "ob1", 1);
    setenv("OMPI_MCA_btl", uses_shared_memory ? "self,vader" : "self,vader,tcp",
           uses_shared_memory || !launch->is_single_node);
    setenv("OMPI_MCA_coll", "^hcoll,ucc", 1);
    setenv("OMPI_MCA_osc", "^ucx", 1);
    if (uses_shared_memory && getenv("OMPI_COMM_WORLD_SIZE"))
        return;
    select_tcp_providers();
    if (!*interface.string && !getenv("OMPI_MCA_btl_tcp_if_include"))
        interface = find_management_interface();
    if (*interface.string)
        select_interface(interface.string);
}
