"""Build directory trees for tests."""


def create_empty_files(directory, *names):
    """Create an empty file at each of the relative `names`, with its parent directories."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
