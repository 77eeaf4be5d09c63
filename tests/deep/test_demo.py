import pytest

pytestmark = pytest.mark.slow


def test_deep_demo_prints_a_row_for_each_run(cli):
    table_lines = cli("deep", "demo", "--subjects", 6, "--steps", 3).out.split("\n\n")[0]
    assert [line.split("  ")[0] for line in table_lines.splitlines()[1::3]] == [
        "high",
        "low",
        "transfer",
        "transfer against high",
    ]
