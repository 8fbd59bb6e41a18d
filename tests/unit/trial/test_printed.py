"""Printed metrics: the number that the script meant, or a message with the names to choose from."""

import json
import math

import pytest
from support import FIXTURES, failed_trial, steps, until, write

import jupysweep as js
from jupysweep.trial.node.printed.scraper import MAX_NAMES, Ambiguous, Scraper

# Each library trained a small model on scikit-learn's digits, or CartPole. The values are from its own history.
CAPTURED = FIXTURES / "printed"
VALUES = json.loads((CAPTURED / "values.json").read_text())


def rows_of(output, *names, piece=1 << 20):
    data = output if isinstance(output, bytes) else output.encode()
    scraper, rows = Scraper(list(names)), []
    fed = [row for start in range(0, len(data), piece) for row in scraper.feed(data[start : start + piece])]
    last, rest = scraper.finish()
    for row in fed + last:
        rows[row.count - 1 :] = [row.values]
    return [*rows[:-1], rows[-1] | {name: rest[name] for name in names[1:]}] if rows else []


def values_of(output, name):
    whole, *cut = ([row[name] for row in rows_of(output, name, piece=piece)] for piece in (1 << 20, 1, 37))
    assert [repr(each) for each in cut] == [repr(whole)] * 2
    return whole


@pytest.mark.parametrize(("library", "name"), [(each, name) for each in VALUES for name in VALUES[each]])
def test_the_output_of_real_libraries(library, name):
    output = (CAPTURED / f"{library}.txt").read_bytes()
    assert values_of(output, name) == pytest.approx(VALUES[library][name], rel=5e-3)


def bar(title, done, total, tail=""):
    return f"\r{title}: {100 * done // total:3}%|██   | {done}/{total} [00:01<00:00, 9it/s{tail}]"


@pytest.mark.parametrize(
    ("output", "name", "values"),
    [
        ("epoch=3 loss=1.2e-3\r\n", "loss", [1.2e-3]),
        ("\x1b[1mloss\x1b[0m: \x1b[32m2\x1b[0m", "loss", [2]),
        ('12:30:01 INFO {"val": {"acc": "0.5"}, "note": "x"}\n', "val.acc", [0.5]),
        ("{'loss': tensor([0.5000], device='cuda:0'), 'lr': 1e-05}\n", "loss", [0.5]),
        (
            "a: array([[2.]], dtype=float32)\na: np.float64(3.0)\na: tf.Tensor(4.0, shape=())\n",
            "a",
            [2, 3, 4],
        ),
        ("a: <tf.Tensor: shape=(), dtype=float32, numpy=0.5>\na = −1.5\na: (7,)\n", "a", [0.5, -1.5, 7]),
        ("| end of epoch 1 | time:  5.1s | valid loss  5.55 | valid ppl 256.3\n", "valid loss", [5.55]),
        ("Test set: Average loss: 0.0301, Accuracy: 9876/10000 (99%)\n", "Accuracy", [98.76]),
        ("Test set: Average loss: 0.0301, Accuracy: 9876/10000 (99%)\n", "loss", [0.0301]),
        ("The accuracy is 93.5%.\n", "accuracy", [93.5]),
        ("acc: 0.85 ± 0.02\nacc: 0.9 +/- 0.01\nacc:0.95+0.01\n", "acc", [0.85, 0.9, 0.95]),
        ("latency: 12.5ms\n", "latency", [12.5]),
        ("loss: nan\nloss: -inf\nloss: information\n", "loss", [math.nan, -math.inf]),
        (
            "loss: 0,25\nloss: 1,5e-3\nloss: 1.234,5\nloss: 1,234.5\nloss=3,acc=4\n",
            "loss",
            [0.25, 1.5e-3, 1234.5, 1234.5, 3],
        ),
        ("epoch,loss,acc\n1,0.5,0.7\n2,0.4,0.8\n", "acc", [0.7, 0.8]),
        ("epoch loss\n1 0.5\nsaving\n2 0.4\n", "loss", [0.5, 0.4]),
        ("+----+----+\n| epoch | f1 |\n+----+----+\n| 1 | 0.5 |\n| 2 | 0.6 |\n", "f1", [0.5, 0.6]),
        (
            "  Class  Images  Box(P  R  mAP50)\n  all  4  0.5  0.6  0.7\n  dog  1  0.1  0.2  0.3\n",
            "mAP50",
            [0.7],
        ),
        (
            "Epoch  box  cls\n1/2  1.5  2.5\nClass  P  R\nall  0.5  0.6\nEpoch  box  cls\n2/2  1.4  2.4\n",
            "R",
            [0.6],
        ),
        ("train Loss: 0.5 Acc: 0.7\nval Loss: 0.4 Acc: 0.8\n", "val Acc", [0.8]),
        ("Training:\n  loss: 1\nValidation:\n  loss: 2\n", "Validation loss", [2]),
        ('{"split": "train", "loss": 1}\n{"split": "val", "loss": 2}\n', "val loss", [2]),
        ("loss: 2\nbest loss: 1\nloss: 3\nTest loss: 9\nval_loss: 8\n", "loss", [2, 3]),
        ("batch loss: 9\nbatch loss: 8\nloss: 2\n", "loss", [2]),
        ("optimizer=adam loss=1\nINFO loss: 2\n", "loss", [1, 2]),
        ("Acc@1 10.0 ( 12.0)\nAcc@1 50.0 ( 20.0)\n *   Acc@1 20.000 Acc@5 60.000\n", "Acc@1", [20]),
        ("Loss 0.5 (0.7)\nLoss 0.1 (0.6)\n", "Loss[1]", [0.7, 0.6]),
        ("loss: 1\nsaved to ckpt/epoch=3-loss=0.51.ckpt and loss=2.pt at 12:30\nloss: 1.2.3\n", "loss", [1]),
        ("loss: 1\n+ loss=3\n+ python a.py --loss=4\n", "loss", [1]),
        ("loss: 1\na.py:3: UserWarning: loss=5 is odd,\nreally\n  loss = 0.5\n", "loss", [1]),
        (
            'loss: 1\nTraceback (most recent call last):\n  File "a", line 1\n    loss = 2\nOSError: loss=3\n',
            "loss",
            [1],
        ),
        (
            "loss: 1\n╭─ Traceback (most recent call last) ─╮\n│ 3 │ loss = 2 │\n╰──╯\nloss: 4\n",
            "loss",
            [1, 4],
        ),
        ("".join(bar("acc", n, 4) for n in range(5)) + "\nacc 0.9\n", "acc", [0.9]),
        (
            "".join(bar(e, n, 2, f", loss={e}.{n}") for e in (1, 2) for n in range(3)) + "\n",
            "loss",
            [1.2, 2.2],
        ),
        ("".join(bar("", n, 9, f", loss={n}") for n in range(5)) + "\n", "loss", [4]),
        (
            "".join(bar(t, 2, 2, ", loss=9") + end for t, end in [("a", "\n"), ("b", "\nloss: 1\n")] * 3),
            "loss",
            [1] * 3,
        ),
        ("loss: 9\n" + "".join(bar(e, 2, 2, f", loss={e}") + "\n" for e in (1, 2)), "loss", [1, 2]),
        ("loss=3\rloss=2\rloss=1\r\nloss=0.9\rloss=0.5\r", "loss", [1, 0.5]),
        ("loss: 0.9 -> 0.5\nloss = 0.5 + 0.4 = 0.9\nloss: $1,234.50\n", "loss", [0.5, 0.9, 1234.5]),
        ("Loss at step 100: 0.5\nLoss after 3 epochs: 0.4\nLoss (%): 3\n", "Loss", [0.5, 0.4, 3]),
        ("Accuracy of the network on the 10000 test images: 54 %\n", "Accuracy", [54]),
        ("Accuracy: 0.9\nClass 0 Accuracy: 0.7\nClass 1 Accuracy: 0.5\n", "Accuracy", [0.9]),
        ("Test: Acc@1 76.1\nTest (EMA): Acc@1 10.2\n", "Test Acc@1", [76.1]),
        ("acc: 0.8 (val)\nacc: 0.95 on train set\n", "val acc", [0.8]),
        ("BLEU = 27.31 60.1/33.2/20.5/13.1 (BP = 1.000)\n", "BLEU", [27.31]),
        ('{\n  "val": {\n    "acc": 0.8\n  },\n  "train": {\n    "acc": 0.9\n  }\n}\n', "val.acc", [0.8]),
        ("loss: None\nval loss: 1\n", "loss", [1]),
        ("the loss: is unknown\n", "loss", []),
    ],
)
def test_shapes(output, name, values):
    assert values_of(output, name) == pytest.approx(values, nan_ok=True)


@pytest.mark.parametrize(
    ("output", "name", "words"),
    [
        ("train loss: 1\nval loss: 2\n", "loss", "'train loss' and 'val loss'"),
        ("[train] acc=1\n[test] acc=2\n", "acc", "'train acc' and 'test acc'"),
        ("{'train': {'f1': 1}, 'dev': {'f1': 2}}\n", "f1", "'train f1' and 'dev f1'"),
        (
            "| eval/ |  |\n|   reward | 1 |\n| rollout/ |  |\n|   reward | 2 |\n",
            "reward",
            "'eval/reward' and",
        ),
        ("loss: 0.5123 (0.6012)\n", "loss", r"'loss\[0\]' or 'loss\[1\]'"),
        ("loss: 1.0\nloss: [0.1, 0.2]\n", "loss", "2 numbers"),
        (
            "Fold 1 acc: 0.9\nFold 2/2 | epoch 3 | acc: 0.5\nMean acc: 0.7\n",
            "acc",
            "'Fold 1 acc' and 'Fold 2 acc' and",
        ),
        ("Test acc: 0.9\nBaseline (majority class) acc: 0.5\n", "acc", "'Test acc' and 'Baseline"),
        ("Accuracy of cat: 50%\nAccuracy of dog: 60%\n", "Accuracy", "'Accuracy of cat' and"),
        ("loss, acc: 0.3, 0.9\n", "acc", "two numbers"),
        ("time: 1m 30s\n", "time", "two numbers"),
        ('{"loss": 0.5}\n{"loss": null}\n', "loss", "not a number"),
        ("loss=1 loss=2\n", "loss", "2 numbers"),
        ("ppl: 9\nppl: 1,234\n", "ppl", "'1,234', which could mean two numbers"),
        ("acc: 0.9\nacc: 93%\n", "acc", "no unit and '%'"),
        (bar("", 1, 4, ", loss=3") + "\r      \r", "loss", "bar that it erases"),
    ],
)
def test_what_could_mean_two_things(output, name, words):
    with pytest.raises(Ambiguous, match=words):
        rows_of(output, name)


def test_other_pairs_and_other_objectives_join_a_row():
    output = "val_loss: 5 at time: 12:30:01, version=1.2.3\nusing 4 GPUs\nloss=1\nsize: 7\n"
    assert rows_of(output, "loss", "size") == [{"val_loss": 5, "loss": 1, "size": 7}]


def test_a_name_that_means_two_things_fails_two_trials_and_can_be_mended():
    write("train.py", "import sys; sys.argv[1]; print('train acc: 1\\nval acc: 0.5\\n' * 2)")

    def sweep(name):
        return js.Sweep("train.py", {"x": list(range(9))}, name="s", maximize=name)

    with pytest.raises(js.SweepError, match="'train acc' and 'val acc'"):
        sweep("acc").run(js.Local(1))
    assert len(js.open("s").trials) == 2
    assert {trial.metrics["val acc"] for trial in sweep("val acc").run().trials} == {0.5}


def test_a_missing_name_lists_those_that_were_printed():
    write("train.py", "print('step 1: val loss 2.06')")
    assert (
        "Did you mean 'val loss'" in failed_trial(js.Sweep("train.py", {"x": 1}, minimize="val_loss")).error
    )


RESUMES = """
    import pathlib, sys, time, jupysweep as js
    saved = pathlib.Path(sys.argv[1], "done")
    for n in range({start} if saved.exists() else 1, 6):
        {say}
        if n == 3 and not saved.exists():
            saved.touch()
            time.sleep(1000)
"""


@pytest.mark.parametrize("start", [1, 3, 4])
@pytest.mark.parametrize("say", ["print(f'Step {10 * n}/50\\nloss: {n}')", "js.report(loss=n, epoch=n)"])
def test_a_script_that_resumes_itself_keeps_each_step_once(start, say):
    text = RESUMES.format(start=start, say=say)
    write("train.py", text if "js." in say else text.replace(", jupysweep as js", ""))
    sweep = js.Sweep("python train.py ${trial_dir}", minimize="loss", trials=1).start()
    until(lambda: list(sweep.path.glob("trials/0/done")) and len(sweep.trials[0].history) == 3)
    sweep.stop()
    sweep.run()
    trial = js.open(sweep.path).best
    assert steps(trial) == [row["loss"] for row in trial.history] == [1, 2, 3, 4, 5]


EPOCHS = ((0.9, 50), (0.2, 80), (0.1, 85), (0.4, 70), (0.5, 60))


@pytest.mark.parametrize(
    "each",
    [
        "print('train_acc:', acc + 1); print('loss:', loss); print('test_acc:', acc)",
        "print('train_acc:', acc + 1); print('val loss:', loss); print('test_acc:', acc)",
        "print('val loss:', loss, 'train_acc:', acc + 1, 'test_acc:', acc)",
        "print(f'epoch {n} train_acc={acc + 1} loss={loss}'); n < 3 and print('test_acc:', acc)",
        "n or print('epoch 0 loss: 3'); print(f'epoch {n + 1} train_acc={acc + 1}'); print('loss:', loss); "
        "print('test_acc:', acc)",
    ],
)
def test_the_best_step_has_the_other_numbers_of_its_own_epoch(each):
    write("train.py", f"for n, (loss, acc) in enumerate({EPOCHS}): {each}\nprint('seconds: 12')")
    best = js.Sweep("train.py", minimize="loss", score="best", trials=1).run().best
    assert best.metrics.items() >= {"loss": 0.1, "train_acc": 86, "test_acc": 85, "seconds": 12}.items()


def test_a_script_that_prints_every_batch_loses_no_line():
    output = "".join(f"loss={n}\n" + f"acc={n}\n" * (n % 3000 == 1) for n in range(21_000))
    rows = rows_of(output, "loss", piece=110_000)
    assert [row["loss"] for row in rows] == list(range(21_000))
    assert [row["acc"] for row in rows if "acc" in row] == list(range(1, 21_000, 3000))


def test_a_flood_is_refused_where_it_could_hide_the_best(monkeypatch):
    monkeypatch.setattr("jupysweep.trial.node.printed.scraper.FLOOD_ROWS", 3)
    flood = b"loss=2\n" * 5 + b"loss=1\n" + b"loss=2\n" * 100_000 + b"loss=3\n"
    last, best = Scraper(["loss"]), Scraper(["loss"], scores_best=True)
    assert len(last.feed(flood[:28])) == len(best.feed(flood[:28])) == 4
    assert [(row.count, row.values) for row in last.feed(flood[28:])] == [(100_007, {"loss": 3})]
    with pytest.raises(Ambiguous, match="faster than it can be read"):
        best.feed(flood[28:])


def test_a_pair_on_a_line_of_its_own_counts_once_training_has_begun():
    scraper = Scraper(["acc"])
    rows = scraper.feed(b"CUDA version 12.1\nacc: 0.5\nacc: 0.6\nfinal test accuracy 0.58\n")
    last, rest = scraper.finish()
    assert [row.values for row in rows + last] == [{"acc": 0.5}, {"acc": 0.6}]
    assert rest == {"final test accuracy": 0.58}


@pytest.mark.parametrize(
    "line",
    [
        "2025-01-02 10:00:00,123 train.py:88 INFO acc: 0.5",
        "[train.py:88] acc: 0.5",
        "2025-01-02 10:00:00,123 - root:8 - INFO - acc: 0.5",
        "INFO | __main__:fit:88 - acc: 0.5",
        "Config(workers=8, seed=1)\nacc: 0.5",
        "{'workers': 8, 'model': 'vit'}\nacc: 0.5",
    ],
)
def test_log_prefixes_and_printed_settings_are_no_metrics(line):
    assert rows_of(f"{line}\n", "acc") == [{"acc": 0.5}]


def test_what_a_script_prints_at_its_start_crowds_out_no_metric():
    start = "".join(f"option_{n}: 1\n" for n in range(3 * MAX_NAMES))
    assert rows_of(f"{start}f1: 0.7\nacc: 0.5\n", "acc")[0]["f1"] == 0.7


def test_arguments_that_a_script_prints_one_to_a_line_are_no_metrics():
    write(
        "train.py",
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--x", type=int)
        parser.add_argument("--workers", type=int, default=8)
        for name, value in vars(parser.parse_args()).items():
            print(f"{name}: {value}")
        print("weights: 1200\\nvalue: 0.5")
        """,
    )
    assert js.Sweep("train.py", {"x": [3]}).run().best.metrics == {"weights": 1200, "value": 0.5}
