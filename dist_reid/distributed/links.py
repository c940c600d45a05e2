"""The network between hosts: which interface to use, whether it connects, and when a host is gone.

Left alone, gloo binds whatever the host's name resolves to, which is 127.0.1.1 on Debian and
Ubuntu. It would also wait for ever on a host that has lost its power or its cable.
"""

import ipaddress
import json
import os
import selectors
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from torch.distributed import Store

from dist_reid.errors import UserError

CONNECT_SECONDS = 20
SILENCE_SECONDS = 30  # after which a host counts as lost
_KEEPALIVE_SECONDS = 5
_NCCL_SETTINGS = ("~/.nccl.conf", "/etc/nccl.conf")

Exchange = Callable[[Any], list[Any]]


class Endpoint(NamedTuple):
    rank: int
    host: str
    interface: str
    address: str
    port: int

    def __str__(self) -> str:
        return f"{self.host} at {self.address} ({self.interface})"


@dataclass(frozen=True)
class Links:
    """Idle connections from this rank to the first rank of each other host."""

    peers: dict[socket.socket, Endpoint]
    is_first: bool
    """Whether this rank is the first of its own host."""

    def wait_for_loss(self, done: threading.Event) -> Endpoint | None:
        """The first host to fall silent before `done` is set.

        The kernel answers the keepalive probes, so a rank that is merely busy is never lost.
        """
        with selectors.DefaultSelector() as selector:
            for link in self.peers:
                selector.register(link, selectors.EVENT_READ, link)
            while self.peers and not done.is_set():
                for key, _ in selector.select(0.25):
                    selector.unregister(link := key.data)
                    # No error means that the process has ended, which gloo notices by itself.
                    if link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        return self.peers[link]
        return None


def exchange_through(store: Store, rank: int, size: int, topic: str) -> Exchange:
    """A function that all ranks call with a JSON value, and that returns every rank's."""
    rounds = count()

    def exchange(value: Any) -> list[Any]:
        prefix = f"{topic}/{next(rounds)}"
        store.set(f"{prefix}/{rank}", json.dumps(value))
        return [json.loads(store.get(f"{prefix}/{other}")) for other in range(size)]

    return exchange


@contextmanager
def linked(store: Store, rank: int, size: int, first_host: str) -> Iterator[Links]:
    """Point gloo and NCCL at the interface that routes to `first_host`, and try its connections.

    Interfaces that the user has named stay. Every rank raises the same UserError if two hosts
    cannot connect. The caller restores the environment.
    """
    exchange = exchange_through(store, rank, size, "links")
    interface, address = _choose_interface(exchange, first_host)
    with ExitStack() as sockets:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        server = socket.create_server((address, 0), family=family, backlog=size)
        sockets.enter_context(server).setblocking(False)
        here = Endpoint(rank, socket.gethostname(), interface, address, server.getsockname()[1])
        ends = [Endpoint(*end) for end in exchange(here)]

        firsts = {(end.host, end.address): end for end in reversed(ends)}
        is_first = firsts.pop((here.host, here.address)) == here
        peers, problem = {}, None
        for end in reversed(firsts.values()):
            try:
                link = socket.create_connection((end.address, end.port), CONNECT_SECONDS)
            except OSError as error:
                problem = f"{here} cannot connect to {end}: {error.strerror or error}."
                break
            peers[sockets.enter_context(link)] = end
        if problem := next(filter(None, exchange(problem)), None):
            raise UserError(
                f"{problem}\nAllow TCP between the hosts on all ports, or export GLOO_SOCKET_IFNAME"
                " and NCCL_SOCKET_IFNAME with the name of an interface that joins them."
            )
        with suppress(BlockingIOError):  # Unaccepted, they would end in a reset: an error.
            while True:
                sockets.enter_context(server.accept()[0])
        for link in peers:
            _keep_alive(link)
        yield Links(peers, is_first)


def _choose_interface(exchange: Exchange, first_host: str) -> tuple[str, str]:
    """The interface's name, and the address on it that gloo will bind."""
    source = _source_address(first_host)
    routed = [one for one in exchange(source) if not ipaddress.ip_address(one).is_loopback]
    if routed and source not in routed:  # The first host knows itself by a loopback address.
        source = _source_address(routed[-1])
    addresses = {
        name: [one.address for one in found if one.family in (socket.AF_INET, socket.AF_INET6)]
        for name, found in psutil.net_if_addrs().items()
    }
    routing = next((name for name, own in addresses.items() if source in own), "")
    if routed and routing and not _site_chooses_for_nccl():
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={routing}")  # Without "=", it is a prefix.
    named = os.environ.get("GLOO_SOCKET_IFNAME") or routing
    interface = named.partition(",")[0]
    if not addresses.get(interface):
        usable = ", ".join(name for name, own in addresses.items() if own)
        raise UserError(
            f"{socket.gethostname()} has no interface {interface!r} with an address. Export"
            f" GLOO_SOCKET_IFNAME with one of {usable}, or leave it unset."
        )
    os.environ["GLOO_SOCKET_IFNAME"] = named
    return interface, addresses[interface][0]


def _source_address(host: str) -> str:
    """This host's end of the route to `host`. Connecting a UDP socket sends nothing."""
    problem = None
    found = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)
    for family, kind, _, _, address in sorted(found, key=lambda one: one[0]):  # IPv4 first
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return probe.getsockname()[0]
        except OSError as error:
            problem = error
    raise UserError(f"{socket.gethostname()} has no route to {host}: {problem}.")


def _site_chooses_for_nccl() -> bool:
    """The environment would override NCCL's own files of settings."""
    names = [os.environ.get("NCCL_CONF_FILE"), *_NCCL_SETTINGS]
    files = [Path(name).expanduser() for name in names if name]
    lines = (line for file in files if file.is_file() for line in file.read_bytes().splitlines())
    return any(line.startswith(b"NCCL_SOCKET_IFNAME") for line in lines)


def _keep_alive(link: socket.socket) -> None:
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {
        "TCP_KEEPIDLE": _KEEPALIVE_SECONDS,
        "TCP_KEEPINTVL": _KEEPALIVE_SECONDS,
        "TCP_KEEPCNT": SILENCE_SECONDS // _KEEPALIVE_SECONDS - 1,
    }
    for name, value in options.items():
        if hasattr(socket, name):  # macOS lacks the first
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
