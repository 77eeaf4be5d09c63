"""Load labeled samples from manifests and directories, and read pair lists."""

from osiriskit.datasets.dataset import Dataset
from osiriskit.datasets.pairs import PairList
from osiriskit.datasets.samples import Sample

__all__ = ["Dataset", "PairList", "Sample"]
