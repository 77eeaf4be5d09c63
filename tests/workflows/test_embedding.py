"""`deep embed` and `deep export` on files that need no training."""

import numpy as np
import pytest

from osiriskit import Eye, Pipeline, Workers
from osiriskit.deep.embedding import embed_files
from osiriskit.io.images.codecs import write_image
from osiriskit.io.outputs.reservation import OutputWriter
from tests.helpers import STORED, render_image


def test_embed_files_selects_the_side_in_the_manifest(tmp_path):
    write_image(
        tmp_path / "both.png", binocular_image := np.hstack([render_image(1), render_image(2)])
    )
    (tmp_path / "m.csv").write_text("path,eye\nboth.png,left\n")
    pipeline = Pipeline(encoder=lambda strip: strip.image[8].astype(np.float32))
    output_path = tmp_path / "e.npz"
    assert not embed_files(
        pipeline, [tmp_path / "m.csv"], output_path, Workers(1), OutputWriter("test")
    )
    assert np.array_equal(
        np.load(output_path)["embeddings"], [pipeline.encode(Eye(binocular_image, "L")).planes]
    )


@pytest.mark.slow
def test_deep_export_rejects_an_onnx_input(cli):
    result = cli("deep", "export", STORED / "1-model.onnx", "-o", "again.onnx")
    assert result.code == 2
    assert "needs the safetensors model" in result.err
