"""A parameter that cannot have had an effect stops the sweep by its name. One that may have had an effect does not."""

import pytest
from support import states, values, write

import jupysweep as js

pytestmark = pytest.mark.slow

PARSER = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--depth', type=int, default=9)\n"
PARSES = PARSER + "print('value:', parser.parse_args().depth)\n"


def sweep_of(command, script, launcher="", depths=(2, 3, 4, 5)):
    write("fit.py", script)
    write("go.sh", launcher).chmod(0o755)
    return js.Sweep(command, {"depth": list(depths)}, minimize="value", sampler="grid")


@pytest.mark.parametrize(
    ("command", "script", "launcher", "words"),
    [
        ("fit.py", "import sys\nprint(sys.argv[0], 'value: 1')", "", "never reads its arguments"),
        ("python fit.py ${depth}", "import logging\nprint('value: 1')", "", "never reads its arguments"),
        ("fit.py", PARSER + "print('value:', parser.parse_args([]).depth)", "", "gave depth=9"),
        ("bash go.sh ${args}", PARSES, '# Once: "$@"\npython fit.py', "go.sh does not use the arguments"),
        ("./go.sh data ${depth}", PARSES, "#!/bin/sh\necho $1\npython fit.py", "does not use the arguments"),
        ("sh go.sh ${args}", PARSES, 'echo "$@" > log\npython fit.py', "gave depth=9"),
        ("sh go.sh ${args}", "print('value: 1')", 'echo "$@"; python fit.py', "does not use the arguments"),
        ("sh go.sh ${depth}", "print('value: 1')", "DEPTH=$1\npython fit.py", "does not use the arguments"),
    ],
    ids=[
        "no parser",
        "positional",
        "empty list",
        "comment",
        "another position",
        "logged",
        "echoed",
        "not exported",
    ],
)
def test_an_unused_parameter_stops_the_sweep_at_its_first_trial(
    command, script, launcher, words, monkeypatch
):
    monkeypatch.setenv("WORKERS", "2")
    sweep = sweep_of(command, script, launcher)
    with pytest.raises(js.SweepError, match=f"'depth' had no effect.*{words}"):
        sweep.run(js.Local(1))
    assert states(sweep) == ["failed"]


@pytest.mark.parametrize(
    ("command", "script", "launcher"),
    [
        ("python fit.py ${depth}", "from sys import argv\nprint('value:', argv[1])", ""),
        ("sh go.sh ${depth}", PARSES, "python fit.py --depth $1"),
        ("sh go.sh ${depth}", "import os\nprint('value:', os.environ['D'])", "D=$1 python fit.py"),
        ("sh go.sh ${args}", PARSES, 'python -c "import os" "$@"\npython fit.py "$@"'),
        (
            "sh go.sh ${depth}",
            PARSER + "print('value:', parser.parse_args().depth / 4)",
            "python fit.py --depth $(($1*4))",
        ),
        ("sh go.sh ${depth}", PARSES, "D=$1; echo $D\npython fit.py --depth $D"),
        ("sh go.sh ${depth}", "", "python fit.py; echo value: $1"),
        ("fit.py", "import jupysweep as js\nprint('value:', js.current().params['depth'])", ""),
    ],
    ids=[
        "argv",
        "respelt",
        "variable",
        "after another Python",
        "scaled",
        "assigned",
        "printed by the shell",
        "params",
    ],
)
def test_a_parameter_may_arrive_in_any_way(command, script, launcher):
    assert values(sweep_of(command, script, launcher, (2, 3)).run()) == [2, 3]


def test_a_function_that_replaces_its_parameter_is_refused():
    def train(depth):
        depth = 3
        return depth + 1

    with pytest.raises(js.SweepError, match=r"train\(\) sets 'depth' before it reads it"):
        js.Sweep(train, {"depth": [1, 2]})
    assert js.Sweep(train, {"depth": 1}).status == "idle"


def test_a_function_that_may_keep_its_parameter_is_not():
    def train(depth, is_small=False):
        if is_small:
            depth = 1
        depth = depth - 1
        return depth * 2 + 2

    assert values(js.Sweep(train, {"depth": [1, 2]}).run()) == [2, 4]


def test_a_function_that_never_reads_its_parameter_gets_a_warning():
    with pytest.warns(UserWarning, match="never reads 'depth'"):
        js.Sweep(lambda depth: 1, {"depth": [1, 2]})


def test_results_that_are_all_the_same_are_pointed_out():
    script = PARSER + "parser.parse_args()\nprint('value: 1')"
    assert "the same 'value', so the best is arbitrary" in sweep_of("fit.py", script).run().problems[0]


def test_trials_with_the_same_parameters_may_have_the_same_result():
    sweep = js.Sweep(lambda: 1, {}, trials=3).run()
    assert (values(sweep), sweep.problems) == ([1, 1, 1], [])
