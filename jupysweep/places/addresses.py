"""How a driver tells other nodes where to find it."""

import os
import socket
from pathlib import Path

import psutil


def own_addresses() -> list[str]:
    """Every IPv4 address of this host, loopback last: only a node can tell which of them it reaches."""
    found = [a.address for each in psutil.net_if_addrs().values() for a in each if a.family == socket.AF_INET]
    return sorted(found, key=lambda address: address.startswith("127."))


def write_private(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
