"""The files that the search for code and configs finds, and where it gives up."""

import os

import pytest
from support import write

from jupysweep.project import walk


def walked(*files):
    for name in files:
        write(name, "")
    found = walk.Walk()
    found.add(os.getcwd())
    return sorted(map(os.path.relpath, found.files)), sorted(map(os.path.relpath, found.whole))


@pytest.mark.parametrize(
    ("files", "found", "whole"),
    [
        (["a.py", "a.txt", "a.csv", ".a.yaml"], ["a.py", "a.txt"], ["."]),
        (["conf/a.yaml", "conf/a.json", "conf/a.txt"], ["conf/a.json", "conf/a.yaml"], [".", "conf"]),
        (["data/coco.yaml", "data/rows.json", "data/part/a.yaml"], ["data/coco.yaml"], ["."]),
        (["outputs/a.yaml", "outputs/run/a.yaml"], [], ["."]),
        (
            ["data/loaders/a.py", "data/a.yaml"],
            ["data/a.yaml", "data/loaders/a.py"],
            [".", "data", "data/loaders"],
        ),
        (["wandb/a.py", ".hidden/a.py", "e/pyvenv.cfg", "e/a.py"], [], ["."]),
        (["wandb/__init__.py"], ["wandb/__init__.py"], [".", "wandb"]),
    ],
)
def test_code_and_configs_are_told_from_data(files, found, whole):
    assert walked(*files) == (found, whole)


def test_many_json_files_beside_code_are_data(monkeypatch):
    monkeypatch.setattr(walk, "_MANY", 2)
    assert walked("a.py", "0.json", "1.json")[0] == ["0.json", "1.json", "a.py"]
    assert walked("2.json")[0] == ["a.py"]


def test_the_search_gives_up_on_a_large_folder_without_code(monkeypatch):
    monkeypatch.setattr(walk, "_BARREN", 10)
    images = [f"images/{number}.png" for number in range(10)]
    assert walked("a.py", *images, "images/deep/b.py") == (["a.py"], ["."])
