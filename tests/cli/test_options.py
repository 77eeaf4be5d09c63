"""An option takes effect or is refused."""

import numpy as np
import pytest

from osiriskit import Encoder, Gallery, IrisError, KernelBank, Pipeline, Points, Workers, evaluate
from tests.helpers import STORED, render_image

A, B, TEMPLATE = "EYES/001_L_01.png", "EYES/001_L_02.png", STORED / "1-standard.iris"
UNLABELED_EVALUATE = "evaluate --genuine g.txt --impostor i.txt -o out"
REJECTED_COMMANDS = [
    ("evaluate EYES -o out --scores a=s.csv --scores a=t.csv", "--scores"),
    ("evaluate EYES -o out --scores a=s.csv --similarity-run b", "--similarity-run"),
    ("evaluate EYES -o out --scores a=s.csv --similarity-run a --similarity", "--similarity-run"),
    ("evaluate EYES -o out --threshold 0.3 --threshold 0.4", "--threshold"),
    ("evaluate EYES -o out --threshold mine=0.3", "--threshold"),
    ("evaluate EYES -o out --threshold 1.5", "--threshold"),
    ("evaluate EYES -o out --threshold 0.3 --fmr 0.01", "--fmr"),
    ("evaluate EYES -o out --probes path=*1.png --protocol boyd", "--probes"),
    ("evaluate EYES -o out --by colour", "--by"),
    ("segmenter evaluate --images EYES --masks EYES/truth --force", "--force"),
    ("evaluate EYES -o out --scores s.csv --row-padding wrap", "--row-padding"),
    ("evaluate EYES -o out --scores s.csv --save-scores", "--save-scores"),
    ("evaluate EYES -o out --similarity", "--similarity"),
    ("evaluate EYES -o out --seed 3", "--seed"),
    ("evaluate EYES -o out --pairs s.csv --protocol boyd", "--protocol"),
    ("evaluate EYES/manifest.csv -o out --pattern {subject}_*", "--pattern"),
    (f"{UNLABELED_EVALUATE} --kernels dense", "--kernels"),
    (f"{UNLABELED_EVALUATE} --by eye", "--by"),
    (f"{UNLABELED_EVALUATE} --references session=1", "--references"),
    (f"{UNLABELED_EVALUATE} --pattern x", "--pattern"),
    (f"{UNLABELED_EVALUATE} --strip 32x256", "--strip"),
    (f"match {A} {B} --profile dense --profile osiris", "--profile"),
    (f"match {A} {B} --contours EYES/truth --segmenter {STORED}/1-model.onnx", "--segmenter"),
    (f"match {TEMPLATE} {TEMPLATE} --contours EYES/truth", "--contours"),
    (f"match {A} {B} --model {STORED}/1-model.onnx --points dense", "--points"),
    (f"match {A} {B} --threshold nan", "--threshold"),
    (f"encode {A} -o out --format osiris --points dense", "--points"),
    (f"encode {A} -o out -j 1 --scheduler tcp://127.0.0.1:1", "--jobs"),
    (f"gallery enroll g.db {A} --subject a --bulk --fpir 0.1", "--fpir"),
    (f"gallery enroll g.db {A} --subject a --force --threshold 0.1", "--threshold"),
    (f"gallery enroll g.db {A} --subject a --pattern x", "--pattern"),
    ("osiris idle.ini --segmenter s.onnx", "--segmenter"),
]


@pytest.mark.parametrize(("line", "flag"), REJECTED_COMMANDS)
def test_command_rejects_option_without_effect(cli, eyes, tmp_path, line, flag):
    pairs = "001_L_01.png,001_L_02.png,0.1\n001_L_01.png,002_L_01.png,0.4\n"
    files = {"s.csv": pairs, "t.csv": pairs, "g.txt": "0.1", "i.txt": "0.4"}
    for name, text in (files | {"idle.ini": "List of images = g.txt"}).items():
        (tmp_path / name).write_text(text)
    result = cli(*line.replace("EYES", str(eyes)).split())
    assert result.code == 2, result.err
    assert flag in result.err.splitlines()[-1], result.err


@pytest.mark.slow
def test_evaluate_decides_at_requested_threshold(cli, eyes):
    line = "evaluate", eyes, "-o", "out", "--no-images", "--json", "--threshold", 1
    metrics = cli(*line).json
    assert metrics["fmr_at_threshold"] == 1
    assert metrics["fnmr_at_threshold"] == 0


INVALID_CALLS = {
    "complex kernels": lambda _: KernelBank([np.array([[1, -1j]])]),
    "an FMR above 1": lambda _: Pipeline(fmr=1.9),
    "two shapes": lambda _: Pipeline(points=Points.load(), strip_shape=(32, 256)),
    "an unknown padding": lambda _: Encoder(row_padding="mirror"),
    "no workers": lambda _: Workers(0),
    "contours of an array": lambda eyes: Pipeline(contours=eyes / "truth").encode(render_image()),
    "a seed and no sampling": lambda eyes: evaluate(eyes, seed=1),
    "a gallery's threshold above 1": lambda _: Gallery("unmade.db", threshold=2),
}


@pytest.mark.parametrize("call", INVALID_CALLS)
def test_api_rejects_invalid_keyword(eyes, call):
    with pytest.raises(IrisError):
        INVALID_CALLS[call](eyes)


@pytest.mark.slow
def test_torchrun_forwards_every_training_option():
    from torch.distributed.run import get_args_parser

    from osiriskit.cli.deep import run_deep_command

    for option in (
        *run_deep_command.commands["train"].params,
        *run_deep_command.commands["distill"].params,
    ):
        line = ["-m", "osiriskit", "deep", "train", option.opts[-1], "x"]
        assert get_args_parser().parse_args(line).training_script_args == line[2:]
