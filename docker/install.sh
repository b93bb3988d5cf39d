#!/bin/sh
# Installs Python packages in an image, at their pinned versions. The arguments go to pip.
# It trims them in the same step, because a file that a later layer deletes still takes space.
set -eu
export PYTHONDONTWRITEBYTECODE=1

pip install --no-cache-dir --no-compile --constraint "$(dirname "$0")/constraints.txt" "$@"

cd /usr/local/lib/python3.12/site-packages
find . -type d -name tests -prune -exec rm -r {} +
# Arrow's C++ headers and its Flight RPC, and plotly's files for Jupyter.
rm -rf pyarrow/include pyarrow/src pyarrow/*flight* \
    plotly/labextension plotly/package_data/widgetbundle.js

# The image's user cannot write bytecode, so without this Python would compile every module at each
# start. That includes the standard library, whose bytecode the base image omits. Boostyard never
# imports the packages that are excluded here.
python -m compileall -q -j 0 -x '/(idlelib|lib2to3|pip|plotly|test)/' ..
