"""The arguments that a command's macros give a trial."""

import pytest

from jupysweep.errors import BadInput
from jupysweep.spec.formats.command import expand, hydra_text


def expanded(command, params, cwd=".", write=None, **options):
    return expand(
        command,
        params,
        optional=["beta"],
        run_id="s-1",
        trial_dir="/t",
        interpreter="py",
        cwd=cwd,
        write=write,
        **options,
    )


@pytest.mark.parametrize(
    ("command", "params", "argv"),
    [
        (["${interpreter}", "${trial_dir}/${run_id}", "x${other}"], {}, ["py", "/t/s-1", "x${other}"]),
        (["${args_no_boolean_flags}"], {"a": True, "b": False, "c": 1}, ["--a", "--c=1"]),
        (["${args_override_hydra}"], {"opt": {"lr": 0.1, "to": None}}, ["++opt.lr=0.1", "++opt.to=null"]),
        (["run", "--beta", "${beta}", "--b=${beta}", "${opt.lr}"], {"opt": {"lr": 2}}, ["run", "2"]),
        (["${args_json}"], {"a": [1]}, ['{"a": [1]}']),
    ],
)
def test_macros_give_these_arguments(command, params, argv):
    assert expanded(command, params) == argv


def test_a_variable_must_be_set_and_stays_out_of_the_record(monkeypatch):
    command = ["--key=${envvar:SOME_KEY}"]
    monkeypatch.delenv("SOME_KEY", raising=False)
    with pytest.raises(BadInput, match="SOME_KEY is not set"):
        expanded(command, {})
    monkeypatch.setenv("SOME_KEY", "abc")
    assert expanded(command, {}) == ["--key=abc"]
    assert expanded(command, {}, secret=True) == command


def test_a_config_is_merged_once(tmp_path):
    (tmp_path / "c.yaml").write_text("lr: 1\nwidth: 010\n")
    written = []

    def write(name, text):
        written.append(text)
        return f"/t/{name}"

    argv = expanded(["${config:c.yaml}", "--also=${config:c.yaml}"], {"lr": 2, "new": 3}, tmp_path, write)
    assert argv == ["/t/0-c.yaml", "--also=/t/0-c.yaml"]
    assert written == ["lr: 2\nwidth: 010\nnew: 3\n"]


@pytest.mark.parametrize(("value", "text"), [("it's", r"'it\'s'"), ("a b\\", r"'a b\\'"), ("null", "'null'")])
def test_text_is_quoted_for_hydra(value, text):
    assert hydra_text(value) == text
