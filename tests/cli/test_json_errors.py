"""With --json, every outcome prints one JSON value."""

import json

import numpy as np
import pytest

from osiriskit import Pipeline
from osiriskit.cli.main import main
from osiriskit.io.images.codecs import write_image


@pytest.mark.parametrize(
    ("arguments", "kind", "path"),
    [
        ("match absent.png absent.png", "not_found", "absent.png"),
        ("inspect absent.png", "not_found", "absent.png"),
        ("check absent.png", "not_found", "absent.png"),
        ("match only-one.png", "usage", None),
        ("match a.png b.png --fmr 2", "usage", None),
        ("match a.png b.png --force", "invalid_input", None),
        ("gallery unknown", "usage", None),
    ],
)
def test_json_reports_failure(cli, arguments, kind, path):
    result = cli(*arguments.split(), "--json")
    assert result.code == 2
    assert result.json["error"] == kind
    assert result.json["path"] == path
    assert result.json["reason"] in result.err


def test_json_reports_refused_image_with_reason_code(cli):
    write_image("blank.png", np.full((240, 320), 128, np.uint8))
    result = cli("match", "blank.png", "blank.png", "--json")
    assert result.code == 3
    assert result.json["reason_code"] == "no_eye"


def test_json_is_printed_once_if_command_fails_after_its_result(cli):
    result = cli("gallery", "enroll", "g.db", "absent.png", "--subject", "a", "--json")
    assert result.code == 2
    assert "absent.png" in json.dumps(result.json)


@pytest.mark.parametrize(
    ("exception", "kind", "exit_code"),
    [(KeyboardInterrupt, "interrupted", 130), (ZeroDivisionError, "internal", 70)],
)
def test_json_reports_unexpected_exception(monkeypatch, capsys, exception, kind, exit_code):
    def raise_exception(*_):
        raise exception

    monkeypatch.setattr(Pipeline, "match", raise_exception)
    assert main(["match", "a.png", "b.png", "--json"]) == exit_code
    assert json.loads(capsys.readouterr().out)["error"] == kind


def test_failure_without_json_flag_prints_nothing_on_stdout(cli):
    assert cli("match", "--", "--json", "absent.png").out == ""
