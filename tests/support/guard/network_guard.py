"""Refusing every connection and look-up beyond loopback and the lab's own network."""

import ipaddress
import os
import socket
import sys

LAB_VARIABLE = "TEST_LAB_NETWORK"
"""Set only inside the lab's namespaces. Outside them, that range would be someone else's."""
REPORT_VARIABLE = "TEST_GUARD_REPORT"


def is_allowed(host, lab_network=None):
    host = os.fsdecode(host or "localhost")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or bool(lab_network and address in ipaddress.ip_network(lab_network))


def destination(event, arguments):
    """The host that an audit event would reach or look up, if any."""
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        connection, address = arguments
        return address[0] if address and connection.family != socket.AF_UNIX else None
    return arguments[0] if event in ("socket.getaddrinfo", "socket.gethostbyname") else None


def install():
    lab_network, report = os.environ.get(LAB_VARIABLE), os.environ[REPORT_VARIABLE]

    def check(event, arguments):
        host = event.startswith("socket.") and destination(event, arguments)
        if host and not is_allowed(host, lab_network):
            # Written down too, since the product would take the refusal for a network fault.
            with open(report, "a") as file:
                file.write(f"{sys.argv}: {event} {host}\n")
            raise PermissionError(f"tests may not reach {host}")

    sys.addaudithook(check)
