"""Connections through a tunnel whose two ends are joined by pipes."""

import os
import socket
import threading

import pytest

from jupysweep.remote.tunnel import Tunnel


@pytest.fixture
def ends():
    """The worker's tunnel and its port, the driver's listening socket, and the worker's standard input."""
    (up_read, up_write), (down_read, down_write) = os.pipe(), os.pipe()
    with socket.create_server(("127.0.0.1", 0)) as server, open(down_write, "wb", buffering=0) as down:
        worker = Tunnel(os.fdopen(down_read, "rb"), os.fdopen(up_write, "wb"))
        driver = Tunnel(os.fdopen(up_read, "rb"), down)
        threading.Thread(target=driver.carry, args=[server.getsockname()[1]], daemon=True).start()
        yield worker, ("127.0.0.1", worker.listen()), server, down


def test_connections_stay_apart_and_what_was_written_last_arrives(ends):
    worker, address, server, _ = ends
    with (
        socket.create_connection(address) as one,
        server.accept()[0] as far_one,
        socket.create_connection(address) as other,
        server.accept()[0] as far_other,
    ):
        sender = threading.Thread(target=far_one.sendall, args=[data := os.urandom(3 << 20)])
        sender.start()
        assert one.makefile("rb").read(len(data)) == data
        other.sendall(b"last words")
        worker.flush()
        assert (far_other.makefile("rb").read(), far_one.recv(9)) == (b"last words", b"")


def test_a_workers_connections_end_when_ssh_does(ends):
    _, address, server, down = ends
    with socket.create_connection(address) as near, server.accept()[0]:
        down.close()
        assert near.recv(9) == b""
