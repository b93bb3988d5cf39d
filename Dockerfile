# Boostyard's images. Build one of the targets api, worker-cpu and worker-gpu. See docs/reference/images.md.
#
# Each image's dependencies are layers on top of the smaller image's, and Boostyard itself is the
# last layer. So the images share layers, and a change to the source reinstalls no dependency.

ARG BASE_IMAGE=python:3.12.11-slim-bookworm

# The dependencies are installed from these lists, and not from pyproject.toml, because most changes
# to that file leave the lists as they were.
FROM ${BASE_IMAGE} AS requirements
WORKDIR /src
COPY pyproject.toml docker/list_requirements.py ./
RUN python list_requirements.py pyproject.toml /requirements

FROM ${BASE_IMAGE} AS source
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY sdk sdk
COPY app app
COPY workers workers
COPY migrations migrations
RUN pip install --no-cache-dir --no-deps --compile --root /install .

FROM ${BASE_IMAGE} AS runtime
# Debian's archive keeps only the newest version of a package, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home boostyard \
    && install -d -o boostyard /var/lib/boostyard
COPY constraints.txt docker/install.sh /usr/local/share/boostyard/
WORKDIR /usr/local/share/boostyard
COPY --from=requirements /requirements/boostyard.txt /requirements/api.txt ./
RUN sh install.sh -r boostyard.txt -r api.txt
ENV BOOSTYARD_STATE_DIR=/var/lib/boostyard
# tini passes SIGTERM on to Boostyard, whose jobs then checkpoint. It also reaps the orphans that a
# killed rank or fork server leaves. With -s it does so even if it is not process 1.
ENTRYPOINT ["tini", "-s", "--", "boostyard"]

FROM runtime AS api
WORKDIR /var/lib/boostyard
USER 10001
EXPOSE 8000
# An unhealthy container may be restarted. That cures a stalled loop, which /healthz reports, but not
# an outage of the database, which /readyz reports.
HEALTHCHECK --interval=5s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["api", "--host", "0.0.0.0", "--port", "8000"]
COPY --from=source /install /

FROM runtime AS worker
COPY --from=requirements /requirements/worker-base.txt /requirements/delta.txt \
    /requirements/iceberg.txt /requirements/excel.txt ./
RUN sh install.sh -r worker-base.txt -r delta.txt -r iceberg.txt -r excel.txt
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["sh", "-c", "find \"$BOOSTYARD_STATE_DIR/heartbeat\" -mmin -1 | grep -q ."]
CMD ["worker"]

FROM worker AS worker-cpu
COPY --from=requirements /requirements/server-cpu.txt ./
RUN sh install.sh -r server-cpu.txt
WORKDIR /var/lib/boostyard
USER 10001
COPY --from=source /install /

# This image needs no CUDA base image. CUDA and NCCL come with the Python wheels, in the versions
# that XGBoost was built for. The NVIDIA Container Toolkit mounts the host's driver, and refuses to
# start the container if that driver does not satisfy NVIDIA_REQUIRE_CUDA.
FROM worker AS worker-gpu
COPY --from=requirements /requirements/server.txt ./
# CuPy's extra `ctk` is replaced by the two parts of it with which CuPy compiles kernels. The rest
# are maths libraries such as cuBLAS, which neither XGBoost nor the workers load.
RUN sed -i 's/\[ctk\]//' server.txt && sh install.sh -r server.txt "cuda-toolkit[cudart,nvrtc]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_REQUIRE_CUDA="cuda>=13.0"
# Google Kubernetes Engine has no such toolkit. It only mounts the driver, at /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# CuPy and the driver would cache kernels in the home folder, which may be read-only. CuPy cannot
# even be imported unless it can create its cache.
ENV CUPY_CACHE_DIR=/tmp/cupy-cache CUDA_CACHE_PATH=/tmp/cuda-cache
WORKDIR /var/lib/boostyard
USER 10001
COPY --from=source /install /
