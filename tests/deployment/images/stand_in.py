"""A stand-in for the published base image, for a machine that has no copy of it.

Like the published image, it is a minimal Debian with Python and pip in /usr/local. Its Python comes
from conda-forge.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.servers import find_program

NOT_IN_THE_PUBLISHED_IMAGE = (
    *("var/cache/apt/archives/*.deb", "var/lib/apt/lists/*_*", "usr/share/{doc,info,locale,man}/*"),
    "usr/local/{conda-meta,share/man}",
    # These would hide a library or a package that the Dockerfile fails to install.
    "usr/local/lib/lib{gomp,gcc_s,stdc++}*",
    "usr/local/lib/python*/site-packages/{_distutils,distutils,packaging,setuptools,wheel}*",
    "usr/local/lib/**/__pycache__",
)


def fill(root, published):
    """Create the files of a stand-in for the image named `published`, in the folder `root`."""
    python, debian = re.fullmatch(r"python:([\d.]+)-slim-(\w+)", published).groups()
    debootstrap = find_program("debootstrap", "apt-get install debootstrap")
    micromamba = find_program("micromamba", "see CONTRIBUTING.md")

    def run(*command):
        subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)

    run(debootstrap, "--variant=minbase", "--include=ca-certificates,netbase,tzdata", debian, root)
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder, "python")
        options = ["--prefix", prefix, "--relocate-prefix", "/usr/local", "--yes"]
        run(micromamba, "create", *options, "--channel", "conda-forge", f"python={python}", "pip")
        run("rm", "-r", "usr/local")
        run("cp", "--archive", prefix, "usr/local")
    run("bash", "-O", "globstar", "-c", f"rm -rf {' '.join(NOT_IN_THE_PUBLISHED_IMAGE)}")
