import pytest

from osiriskit import Workers
from osiriskit.deep.train.job import train_model
from osiriskit.workflows.synthetic_set import SyntheticSet


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """A directory with a dataset, an untrained model, a teacher and its student."""
    directory = tmp_path_factory.mktemp("deep")
    teacher_path = directory / "high.safetensors"
    with Workers() as workers:
        dataset = SyntheticSet(20, 4, is_difficult=True).write_dataset(directory / "set", workers)
        train_model(
            dataset,
            directory / "untrained.safetensors",
            workers,
            overrides={"step_count": 1, "learning_rate": 1e-9},
        )
        train_model(dataset, teacher_path, workers, overrides={"step_count": 120})
        train_model(
            dataset,
            directory / "student.safetensors",
            workers,
            overrides={"step_count": 40},
            resolution=28,
            teacher_path=teacher_path,
            seed=9,
        )
    return directory
