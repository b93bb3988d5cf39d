"""Write a requirements file for the package, and one for each of its extras.

Usage: list_requirements.py PYPROJECT FOLDER

An extra's file leaves out the other extras that it includes, which the Dockerfile installs in
earlier layers.
"""

import sys
import tomllib
from pathlib import Path

pyproject, folder = map(Path, sys.argv[1:])
project = tomllib.loads(pyproject.read_text())["project"]
lists = {"boostyard": project["dependencies"], **project["optional-dependencies"]}
folder.mkdir()
for name, requirements in lists.items():
    lines = [f"{each}\n" for each in requirements if not each.startswith("boostyard[")]
    (folder / f"{name}.txt").write_text("".join(lines))
