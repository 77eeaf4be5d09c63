"""Set up .venv in this directory, then run `osiriskit ARGUMENTS`.

`test` runs the tests instead, and `docs` builds the manual and the API reference in build/site.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = ROOT / ".venv"
PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
DOCS_REQUIREMENTS = ROOT / ".ci/requirements-docs.txt"
REQUIREMENTS = ROOT / "pyproject.toml", ROOT / "requirements-dev.txt", DOCS_REQUIREMENTS


def install_requirements(name: str, *commands: list[str]) -> None:
    """Run each of the pip `commands`, unless they have run with the present requirements."""
    marker_path = VENV_DIRECTORY / f"{name}.installed"
    requirements_text = "".join(file.read_text() for file in REQUIREMENTS)
    if marker_path.exists() and marker_path.read_text() == requirements_text:
        return
    print(f"Installing into {VENV_DIRECTORY} ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(VENV_DIRECTORY, with_pip=True, symlinks=os.name != "nt")
    for command in commands:
        if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", *command], cwd=ROOT):
            sys.exit("pip could not install what osiriskit needs.")
    marker_path.write_text(requirements_text)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["docs"]:
        install_requirements("docs", ["-r", str(DOCS_REQUIREMENTS)])
        build = ["mkdocs", "build", "--config-file", ".ci/mkdocs.yml", *arguments[1:]]
        return subprocess.call([PYTHON, "-m", *build], cwd=ROOT)
    if arguments[:1] != ["test"]:
        install_requirements("engine", ["--editable", "."])
        return subprocess.call([PYTHON, "-m", "osiriskit", *arguments])
    # Only facenet-pytorch's weight files are used, and its own pins would replace our torch.
    install_requirements(
        "tests", ["-r", "requirements-dev.txt"], ["--no-deps", "facenet-pytorch==2.6.0"]
    )
    return subprocess.call([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
