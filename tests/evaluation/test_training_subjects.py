"""A model is not evaluated on the subjects that it was trained on."""

from dataclasses import dataclass

import numpy as np
import pytest

from osiriskit import IrisError, Pipeline, Template, evaluate
from osiriskit.encoding.scheme import Scheme

SUBJECT_COUNT = 6
IMAGE_COUNT = 3
NORMALIZER = Pipeline().profile.scheme.normalizer


@dataclass(frozen=True)
class FakeModelEncoder:
    """Recognizes `training_ids` by id only, and subject 0 by its images."""

    training_ids: frozenset

    def scheme(self, normalizer):
        return Scheme(normalizer, "fake", 8, None)

    def encode(self, strip):
        raise AssertionError("the samples are templates")

    def find_training_subjects(self, samples, *, by_id):
        return {"0"} | {
            sample.subject for sample in samples if by_id and sample.subject in self.training_ids
        }


def make_model(training_ids="01"):
    return Pipeline(encoder=FakeModelEncoder(frozenset(training_ids)))


@pytest.fixture
def samples():
    rng, scheme = np.random.default_rng(0), FakeModelEncoder(frozenset()).scheme(NORMALIZER)
    centers = rng.normal(size=(SUBJECT_COUNT, 1, 8))
    vectors = rng.normal(centers, 0.3, (SUBJECT_COUNT, IMAGE_COUNT, 8)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    return [
        (Template(scheme, vectors[subject, image]), str(subject), "L", {"image": image})
        for subject, image in np.ndindex(SUBJECT_COUNT, IMAGE_COUNT)
    ]


@pytest.mark.parametrize(("other_people", "expected"), [(False, 4), (True, 5)])
def test_evaluate_excludes_training_subjects(samples, other_people, expected):
    metrics = evaluate(samples, make_model(), other_people=other_people).metrics()
    assert metrics["subjects"] == expected
    assert metrics["genuine_pairs"] == 3 * expected


@pytest.mark.parametrize("options", [{}, {"protocol": "boyd"}, {"references": "image=0"}])
def test_evaluate_excludes_training_subjects_from_every_run(samples, options):
    subjects = np.arange(SUBJECT_COUNT).repeat(IMAGE_COUNT)
    matrix = (subjects[:, None] != subjects).astype(float)
    # every genuine pair of the training subjects is a false non-match
    matrix[:6, :6] = 9
    if "references" in options:
        matrix = matrix[np.arange(len(subjects)) % IMAGE_COUNT > 0, ::IMAGE_COUNT]
    metrics = evaluate(samples, make_model(), scores={"matrix": matrix}, **options).metrics()
    assert metrics["differences"][0]["same_pairs"] is True
    assert metrics["runs"]["matrix"]["eer"] == 0


def test_evaluate_rejects_dataset_of_only_training_subjects(samples):
    with pytest.raises(IrisError, match=r"all 6 subjects .* are training subjects.*`other_people`"):
        evaluate(samples, make_model("012345"))


def test_evaluate_rejects_other_people_without_model(samples):
    with pytest.raises(IrisError, match="`other_people` has no effect"):
        evaluate(samples, other_people=True)
