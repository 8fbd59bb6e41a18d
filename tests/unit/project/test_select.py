"""The rule for which files are a project's own, and that freezing and sending both follow it."""

import os
from pathlib import Path

import pytest
from support import write

from jupysweep.errors import BadInput
from jupysweep.project import select
from jupysweep.project.listing import listing
from jupysweep.project.objective import read_objective
from jupysweep.project.snapshot import Snapshot
from jupysweep.spec.space import Space


@pytest.mark.parametrize(
    "name",
    [
        *(".env", ".env.local", "prod.env", ".netrc", "id_rsa", "id_ed25519", "server.pem", "tls.key"),
        *("secrets.yaml", "secrets.py", "credentials.py", "hf_token.txt", "API_KEY.txt", "kaggle.json"),
        *("service-account.json", "db-password.txt", ".pypirc", ".git-credentials", ".aws/config"),
    ],
)
def test_names_that_credentials_have(name):
    assert select.has_secret_name(write(name, "x"))


@pytest.mark.parametrize(
    "name",
    [
        *(
            "train.py",
            "tokens.py",
            "keys.py",
            "tokenizer.json",
            "special_tokens_map.json",
            "added_tokens.json",
        ),
        *("token_ids.json", "monkey.yaml", "keypoints.json", "environment.yml", "id_rsa.pub"),
    ],
)
def test_names_that_only_look_like_them(name):
    assert not select.has_secret_name(write(name, "x"))


def test_a_large_file_or_a_folder_with_a_secrets_name_is_data():
    path = write("tokens.txt", "x" * 2**20)
    assert select.has_secret_name(path)
    assert not select.has_secret_name(write(path, "x" * (2**20 + 1)))
    os.mkdir(".env")
    assert not select.has_secret_name(".env")


@pytest.mark.parametrize(
    ("target", "is_secret"), [("away/secrets.yaml", True), (".kube/config", True), ("away/base.yaml", False)]
)
def test_a_link_is_judged_by_its_target_too(target, is_secret):
    os.symlink(write(target, "x"), "plain.yaml")
    assert select.has_secret_name("plain.yaml") == is_secret


@pytest.mark.parametrize(
    ("name", "text", "is_secret"),
    [
        ("a.yaml", "api_key: made-up-word", True),
        ("a.json", '{"hf_token": "made-up-word"}', True),
        ("a.toml", "PASSWORD = 'made-up-word'", True),
        ("a.ini", "aws_secret_access_key = made-up-word", True),
        ("a.txt", "-----BEGIN PRIVATE KEY-----", True),
        ("a.yaml", "api_key: ${oc.env:API_KEY}", False),
        ("a.yaml", "api_key: <your-key-here>", False),
        ("a.yaml", "password: null", False),
        ("a.yaml", "pad_token: end-of-text", False),
        ("a.py", "api_key = 'made-up-word'", False),
    ],
)
def test_configs_that_hold_a_secret(name, text, is_secret):
    assert select.has_secret_text(name, text.encode()) == is_secret
    assert select.may_hold_secret(write(name, text)) == is_secret


def test_a_missing_file_or_a_large_one_is_not_read_for_secrets():
    assert not select.may_hold_secret("missing.yaml")
    assert not select.may_hold_secret(write("rows.json", "password: made-up-word" + " " * 2**20))


@pytest.mark.parametrize(
    ("file", "is_kept"),
    [
        (".git/HEAD", True),
        ("__pycache__/a.pyc", True),
        (".ipynb_checkpoints/a.py", True),
        ("anything/pyvenv.cfg", True),
        ("anything/conda-meta/history", True),
        ("anything/ledger/0.json", True),
        ("venv/model.py", False),
        ("anything/ledger/notes.json", False),
    ],
)
def test_folders_that_tools_keep(file, is_kept):
    assert select.is_kept_by_a_tool(write(file, "").parts[0]) == is_kept


def test_freezing_and_sending_leave_out_the_same_files():
    for name in (
        "train.py",
        "conf/model.yaml",
        "table.csv",
        "secrets.yaml",
        "local.yaml",
        "e/pyvenv.cfg",
        "e/a.py",
    ):
        write(name, "a = 1")
    write("conf/service.yaml", "api_key: made-up-word")
    write(".gitignore", "local.yaml")
    objective, _ = read_objective("train.py", Space.of({}))
    assert sorted(map(objective.key, Snapshot(objective).files)) == ["conf/model.yaml", "train.py"]
    assert sorted(listing(objective.top)) == [".gitignore", "conf/model.yaml", "table.csv", "train.py"]


@pytest.mark.parametrize("name", ["theirs.yaml", "theirs"])
def test_what_cannot_be_read_is_no_obstacle_once_it_is_ignored(monkeypatch, name):
    def refusing(function):  # File modes would not stop root.
        def call(path, *arguments):
            if os.path.basename(path) == name:
                raise PermissionError(13, "Permission denied", str(path))
            return function(path, *arguments)

        return call

    write("theirs.yaml", "a: 1")
    write("theirs/a.py", "")
    monkeypatch.setattr(select, "open", refusing(open), raising=False)
    monkeypatch.setattr(Path, "iterdir", refusing(Path.iterdir))
    with pytest.raises(BadInput, match=f"{name}: Permission denied. List it in .gitignore"):
        listing(os.getcwd())
    write(".gitignore", "theirs*")
    assert list(listing(os.getcwd())) == [".gitignore"]
