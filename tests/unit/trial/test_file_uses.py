"""What a runner makes of an attempt's files. The tests write the notes that a trial's processes would."""

import json
import os

import pytest

from jupysweep.trial.node.files import Files
from jupysweep.trial.node.project import host_copy, own_plan
from jupysweep.trial.node.project.attempt_project import AttemptProject
from jupysweep.trial.node.project.project_tree import SMALL_BYTES, Item
from jupysweep.trial.node.project.scan import stamp_of
from jupysweep.trial.startup.event_files import USES
from jupysweep.trial.startup.frozen import Manifest

COMPLETE = {"state": "complete", "result": {}}
RULES = {
    "folder": "project",
    **{name: [] for name in ("outputs", "hidden", "copied", "suspects", "shared", "made", "watched")},
    **{name: {} for name in ("originals", "made_before")},
    **dict.fromkeys(("resumes", "is_as_frozen", "is_first", "is_last", "is_quiet", "compares_files"), False),
}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "home/work/project"
    (root / "data").mkdir(parents=True)
    for name in ("train.py", "stats.txt", "data/rows.csv", "../beside.txt"):
        (root / name).write_text("before")
    return root


def code_for(root, shared=()):
    return {"root": str(root), "cwd": str(root), "home": None, "snapshot": None, "shared": list(shared)}


class Attempt:
    def __init__(self, root, shared=(), **rules):
        sweep, code = root / "sweeps/one", code_for(root, shared)
        (sweep / "trials/0").mkdir(parents=True)
        order = {"attempt": 0, "run_id": "one-0", "script": None, "files": RULES | rules}
        order |= {"gang": {"node": 0, "nodes": 1}, "paths": {"dir": "trials/0", "own": "own/0"}}
        files = Files(order, str(sweep))
        self.root, self.address = root, str(sweep / "runner")
        self.project = AttemptProject(order, code, files)
        self.project.enter(files.own_folder(code))

    def note(self, kind, key, detail=None):
        with open(self.address + USES, "a") as file:
            print(json.dumps([kind, key, detail]), file=file)

    def read(self, key):
        self.note("read", key, {"own": False, "named": False, "stamp": stamp_of(f"{self.root}/{key}")})

    def write(self, key, text="after, and longer"):
        self.note("replace", key, {"there": (self.root / key).exists(), "late": False, "stamp": None})
        (self.root / key).write_text(text)

    def end(self):
        (used,) = self.project.news([self.address], COMPLETE)
        return used


def test_a_file_that_is_only_read_is_an_input(root):
    attempt = Attempt(root)
    attempt.read("data/rows.csv")
    attempt.note("absent", "extra.csv")
    used = attempt.end()
    assert used["files"] == {"data/rows.csv": {"read": "first"}}
    assert {key: bool(digest) for key, digest in used["loaded"].items()} == {
        "data/rows.csv": True,
        "extra.csv": False,
    }


def test_writes_are_counted_and_put_in_order_with_reads_and_reports(root):
    attempt = Attempt(root)
    attempt.write("cache.pkl")
    attempt.read("cache.pkl")
    attempt.write("done", "")
    attempt.project.take_notes([attempt.address])
    attempt.project.reported()
    for _ in range(3):
        attempt.write("model.pt")
    used = attempt.end()
    assert used["files"] == {
        "cache.pkl": {"wrote": 1, "new": True, "read": "own"},
        "done": {"flag": True},
        "model.pt": {"wrote": 2, "new": True, "late": True},
    }
    assert used["loaded"] == {}


def test_a_file_that_changes_unseen_after_it_was_read_is_torn(root):
    attempt = Attempt(root)
    attempt.read("stats.txt")
    (root / "stats.txt").write_text("replaced by C code")
    use = attempt.end()["files"]["stats.txt"]
    assert (use["read"], use["torn"], use["replaced"]) == ("first", True, 1)
    assert "wrote" not in use and use["left"]


def test_appended_and_named_files_are_shared(root):
    attempt = Attempt(root, shared=["results.json"])
    attempt.write("results.json")
    attempt.note("append", "log.txt")
    attempt.note("append", "stats.txt")
    attempt.read("stats.txt")
    assert attempt.end()["files"] == {
        "results.json": {"shared": True},
        "log.txt": {"shared": True},
        "stats.txt": {"shared": True, "read": "own"},
    }


@pytest.mark.parametrize("is_writer", [True, False])
def test_a_probe_gives_its_files_to_the_project_unless_it_wrote_the_suspect(root, is_writer):
    attempt = Attempt(root, folder="probe", suspects=["stats.txt"], copied=["stats.txt"])
    for key in ["new.txt", "stats.txt"] if is_writer else ["new.txt"]:
        with open(attempt.project.own.path(key), "w") as file:
            file.write("from the probe")
    files = attempt.end()["files"]
    if is_writer:
        assert files == {"stats.txt": {"wrote": 1, "own": True}}
    else:
        assert files["new.txt"] == {"wrote": 1, "new": True, "late": False}
    assert (root / "new.txt").exists() != is_writer
    assert (root / "stats.txt").read_text() == "before"


def test_an_obstacle_blocks_a_trial_that_completed(root):
    attempt = Attempt(root)
    assert attempt.project.reviewed(COMPLETE) == COMPLETE
    attempt.note("climbed", "../../../data")
    attempt.project.take_notes([attempt.address])
    outcome = attempt.project.reviewed(COMPLETE)
    assert (outcome["state"], outcome["spoiled"]) == ("blocked", True)
    assert "../../../data leads more than two folders above" in outcome["error"]


def test_an_own_folder_lacks_outputs_copies_scripts_and_links_the_rest(root):
    for name in ("runs/old.pt", "model.pt", "cache.pkl", "left/model.pt"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("old")
    rules = RULES | {
        "outputs": ["runs", "model.pt"],
        "hidden": ["left/model.pt"],
        "made": ["cache.pkl", "left"],
    }
    plan = own_plan.plan_for(code_for(root, ["data"]), f"{root}/sweeps/one", Manifest(str(root), None), rules)
    assert {key: item.kind for key, item in plan.items()} == {
        "train.py": "copy",
        "cache.pkl": "copy",
        "stats.txt": "link",
        "data": "link",
        "runs": "folder",
        "../beside.txt": "link",
    }


def test_a_hosts_copy_has_what_was_sent_then_the_hosts_own_files_then_stand_ins(root):
    files = {"train.py": [6, 0, 0o644], "big.bin": [SMALL_BYTES + 1, 0, 0o644], "conf": None, "last": "conf"}
    unsent = ["data/private.csv", "secret.env", "logs/"]
    plan = host_copy.plan_for("/sent", files, unsent, Manifest("/copy", None), str(root), ["stats.txt"])
    assert plan == {
        "train.py": Item("copy", "/sent/train.py"),
        "big.bin": Item("hard link", "/sent/big.bin"),
        "conf": Item("folder"),
        "last": Item("symlink", "conf"),
        "data": Item("folder"),
        "data/rows.csv": Item("copy", os.path.join(root, "data/rows.csv")),
        "stats.txt": Item("link", os.path.join(root, "stats.txt")),
        "secret.env": Item("stand-in"),
        "logs": Item("folder"),
    }
