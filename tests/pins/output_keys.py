"""Run the commands that write JSON or CSV, and collect their keys and columns."""

import csv
import json
from pathlib import Path

COMMANDS = """
synth -o eyes --subjects 4 --samples 2
check eyes/001_L_01.png
inspect eyes/001_L_01.png
encode eyes -o templates --quality quality.csv
match eyes/001_L_01.png eyes/001_L_02.png
match --pairs pairs.txt --root templates -o scores.csv
evaluate templates -o report --save-scores --profile standard
segmenter evaluate --images eyes --masks eyes/truth -o masks
kernels list
gallery enroll g.db templates
gallery enroll g.db eyes/001_L_01.png --subject impostor --force
gallery enroll g.db eyes/002_L_01.png --subject impostor
gallery identify g.db eyes/003_L_02.png eyes/003_R_02.png --both-eyes
gallery verify g.db 003 eyes/003_L_02.png eyes/003_R_02.png
gallery dedupe g.db -o duplicates.csv
gallery list g.db
gallery log g.db
gallery check g.db
gallery backup g.db backup.db
gallery restore g.db backup.db
gallery merge g.db backup.db
gallery export g.db -o export
gallery reencode g.db eyes -o reencoded.db
""".strip().splitlines()


def collect_key_paths(value, prefix=""):
    """Return the dotted path of each key in a JSON `value`."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    nested = (collect_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*nested)


def collect_output_keys(run_command):
    """Return the JSON keys by command or file, and the CSV columns by file."""
    Path("pairs.txt").write_text("001_L_01.iris 001_L_02.iris\n")
    results = {line: run_command(*line.split(), "--json").json for line in COMMANDS}
    results["report/metrics.json"] = json.loads(Path("report/metrics.json").read_text())
    return {
        "json": {name: sorted(collect_key_paths(value)) for name, value in results.items()},
        "csv": {
            path.as_posix(): next(csv.reader(path.read_text().splitlines()))
            for path in sorted(Path().rglob("*.csv"))
        },
    }
