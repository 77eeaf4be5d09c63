"""Only `osiriskit` is installed: cli/, kernels/ and points/ become packages inside it."""

from setuptools import find_packages, setup

OUTSIDE = {f"osiriskit.{name}": name for name in ("cli", "kernels", "points")}

setup(
    packages=sorted({*find_packages(include=["osiriskit", "osiriskit.*"]), *OUTSIDE}),
    package_dir={"osiriskit": "osiriskit", **OUTSIDE},
    package_data={
        "": ["py.typed", "*.txt", "*.npz", "*.html"],
        "osiriskit": ["profiles/*.json"],
    },
)
