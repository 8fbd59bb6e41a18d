"""Files on their way to a helper, with no ssh between."""

import os
from pathlib import Path

import pytest
from support import write

from jupysweep.project.listing import listing
from jupysweep.remote import sync
from jupysweep.remote.helper import FileService


@pytest.fixture
def send(workdir):
    service = FileService(workdir / "there")

    def send(files=None):
        files = files or listing(str(workdir / "here"))
        service.prepare(files)
        return sync.send(
            lambda op, **request: getattr(service, op)(**request), workdir / "here", files, "one"
        )

    return send


def test_an_edit_within_the_same_second_and_a_new_mode_are_sent(send):
    os.utime(write("here/a.py", "lr = 1"), ns=(0, 5 * 10**9 + 100_001))
    assert (send(), send()) == (1, 0)
    os.utime(write("here/a.py", "lr = 2"), ns=(0, 5 * 10**9 + 200_002))
    assert send() == 1 and Path("there/a.py").read_text() == "lr = 2"
    Path("here/a.py").chmod(0o755)
    assert send() == 1 and os.access("there/a.py", os.X_OK)


def test_a_disk_that_keeps_whole_seconds_has_current_copies():
    assert not sync.lacking({"a": [1, 5 * 10**9 + 123, 0o644]}, {"a": [1, 5 * 10**9, 0o644]})


def test_a_file_is_sent_as_it_is_now_and_not_as_it_was_listed(send, workdir, monkeypatch):
    monkeypatch.setattr(sync, "MAX_BYTES", 4)
    write("here/a.txt", "short"), write("here/b.txt", "")
    listed = listing(str(workdir / "here"))
    write("here/a.txt", "a good deal longer")
    Path("here/b.txt").unlink()
    assert send(listed) == 1 and Path("there/a.txt").read_text() == "a good deal longer"


def test_only_what_was_sent_is_removed(send):
    write("here/old/a.txt", ""), write("here/kept/b.txt", ""), write("here/c.txt", "")
    send()
    write("there/kept/mine.txt", "")
    Path("here/old/a.txt").unlink(), Path("here/kept/b.txt").unlink()
    send()
    assert sorted(map(str, Path("there").rglob("[!.]*"))) == [
        "there/c.txt",
        "there/kept",
        "there/kept/mine.txt",
    ]


def test_a_file_that_is_rewritten_longer_on_its_way_arrives_whole(workdir):
    write("here/config.yaml", "lr: 0.1")
    service = FileService(workdir / "there")

    def ask(op, **request):
        if op == "lacks":
            write("here/config.yaml", "lr: 0.0005")
        return getattr(service, op)(**request)

    sync.send(ask, workdir / "here", listing(str(workdir / "here")), "one")
    assert Path("there/config.yaml").read_text() == "lr: 0.0005"


def test_two_writers_do_not_mix_their_files(workdir, monkeypatch):
    monkeypatch.setattr(sync, "MAX_BYTES", 4)
    service, batches = FileService(workdir / "there"), {}
    for name in "xy":
        write(f"{name}/{name}", name * 8)
        batches[name] = list(sync.planned(listing(str(workdir / name))))
    for turn in range(2):
        for name in "xy":
            service.put(batches[name][turn], sync.read_batch(workdir / name, batches[name][turn]), name)
    assert [Path("there", name).read_text() for name in "xy"] == ["x" * 8, "y" * 8]
