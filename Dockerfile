# Boostyard's images. Build one of the targets api, worker-cpu and worker-gpu.

FROM python:3.12.11-slim-bookworm AS source
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/boostyard
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY sdk sdk
COPY app app
COPY workers workers
COPY migrations migrations

# pip compiles the bytecode here, because the user that runs the image cannot write to the install.
# Otherwise Python would compile every module again at each start.
FROM source AS build-api
RUN /opt/boostyard/bin/pip install --compile --constraint constraints.txt ".[api]"

FROM source AS build-worker-cpu
RUN /opt/boostyard/bin/pip install --compile --constraint constraints.txt \
    ".[server-cpu,delta,iceberg,excel]"

FROM source AS build-worker-gpu
RUN /opt/boostyard/bin/pip install --compile --constraint constraints.txt \
    ".[server,delta,iceberg,excel]"

FROM python:3.12.11-slim-bookworm AS runtime
# The base image omits the standard library's bytecode, so compile it too, for a faster start.
RUN useradd --uid 10001 --create-home boostyard \
    && install -d -o boostyard /var/lib/boostyard \
    && python -m compileall -q -x 'test|lib2to3' /usr/local/lib/python3.12
ENV PATH=/opt/boostyard/bin:$PATH BOOSTYARD_STATE_DIR=/var/lib/boostyard
WORKDIR /var/lib/boostyard
USER 10001
# The exec form runs no shell, so SIGTERM reaches Boostyard and its jobs checkpoint before it exits.
ENTRYPOINT ["boostyard"]

FROM runtime AS api
COPY --from=build-api /opt/boostyard /opt/boostyard
EXPOSE 8000
# An unhealthy container may be restarted. That cures a stalled loop, which /healthz reports, but not
# an outage of the database, which /readyz reports.
HEALTHCHECK --interval=5s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["api", "--host", "0.0.0.0", "--port", "8000"]

FROM runtime AS worker
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["sh", "-c", "find \"$BOOSTYARD_STATE_DIR/heartbeat\" -mmin -1 | grep -q ."]
CMD ["worker"]

FROM worker AS worker-cpu
COPY --from=build-worker-cpu /opt/boostyard /opt/boostyard

# This image needs no CUDA base image. CUDA and NCCL come with the Python wheels, in the versions
# that XGBoost was built for. The NVIDIA Container Toolkit mounts the host's driver, and refuses to
# start the container if that driver does not satisfy NVIDIA_REQUIRE_CUDA.
FROM worker AS worker-gpu
COPY --from=build-worker-gpu /opt/boostyard /opt/boostyard
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_REQUIRE_CUDA="cuda>=13.0"
# Google Kubernetes Engine has no such toolkit. It only mounts the driver, at /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
