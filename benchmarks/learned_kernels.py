"""Reproduce Boyd et al.'s experiment: learn on all datasets but one, and test on that one."""

from pathlib import Path

import numpy as np

from benchmarks.common import (
    concatenate_datasets,
    format_markdown_table,
    format_percent,
    load_sets,
    make_argument_parser,
)
from osiriskit import Pipeline, Workers, evaluate
from osiriskit.learn.kernels.job import learn_kernels

RECIPES = {
    "paper, random start": {"recipe": "paper", "initialization": "random"},
    "paper, Gabor start": {"recipe": "paper", "initialization": "gabor"},
    "tails": {},
}


def main():
    parser = make_argument_parser(__doc__)
    parser.add_argument(
        "--folder",
        dest="bank_directory",
        type=Path,
        required=True,
        help="directory of the banks; a rerun resumes from it",
    )
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--recipe", action="append", choices=RECIPES, help="by default, all")
    options = parser.parse_args()
    datasets, columns = load_sets(options.sets), []
    with Workers(options.jobs) as workers:
        for test_set_name, dataset in datasets.items():
            pipelines = {
                "stock": Pipeline(),
                "`learned` (synthetic eyes)": Pipeline(kernels="learned"),
            }
            for name in options.recipe or RECIPES:
                bank_path = options.bank_directory / f"{name} for {test_set_name}.txt"
                if not bank_path.exists():
                    training_data = concatenate_datasets(
                        {
                            key: training_set
                            for key, training_set in datasets.items()
                            if key != test_set_name
                        }
                    )
                    learn_kernels(training_data, bank_path, workers, **RECIPES[name])
                pipelines[name] = Pipeline(kernels=bank_path)
            columns.append(
                [
                    run.metrics_by_side["both"]
                    for run in evaluate(dataset, pipelines, workers=workers).runs
                ]
            )
    error_counts = np.sum(
        [[metrics["genuine_errors_at_eer"] for metrics in column] for column in columns], axis=0
    )
    rows = (
        [
            name,
            *(
                f"{format_percent(metrics['eer'], 3)} ({metrics['genuine_errors_at_eer']}),"
                f" {metrics['d_prime']:.2f}"
                for metrics in row
            ),
            f"{error_count} ({error_count / error_counts[0] - 1:+.0%})",
        ]
        for name, error_count, *row in zip(pipelines, error_counts, *columns, strict=True)
    )
    print(format_markdown_table(["bank", *datasets, "missed in all"], rows))


if __name__ == "__main__":
    main()
