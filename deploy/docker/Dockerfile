# Flambeau for CPUs. From the repository's root, after `make wheel`:
#
#     docker build -f deploy/docker/Dockerfile --target server -t flambeau .
#
# The targets are server, kserve and sagemaker. See docs/containers.md.

ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM $BASE_IMAGE AS base
ARG TORCH_BACKEND=cpu
ARG APT_PACKAGES=

# From here on, the two Dockerfiles are the same. The base may have a user 1000, as Ubuntu's has.
RUN if [ -n "$APT_PACKAGES" ]; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive \
            apt-get install --yes --no-install-recommends $APT_PACKAGES \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --uid 1000 --non-unique --user-group --home-dir /home/model-server model-server \
    && install --directory --owner=1000 --group=1000 /home/venv /home/model-server \
        /home/model-server/model-store /home/model-server/wf-store

# Extras of the wheel, and any further requirements, which may replace the tested versions.
# With no extras nothing is held to those versions, so that the base may have an older Python.
ARG EXTRAS=vision,fast,explain
ARG PACKAGES=
# Requirements that take the place of the tested torch, and so of the GPU libraries that it needs.
ARG TORCH=
ENV PATH=/home/venv/bin:$PATH
# As root, since the mounts are root's and keep the checkout's permissions.
# Handlers import psutil and requests without asking for them, since TorchServe's image has both.
RUN --mount=type=bind,source=dist,target=/mnt/dist \
    --mount=type=bind,source=constraints.txt,target=/mnt/constraints.txt \
    set -- /mnt/dist/flambeau-*.whl \
    && { [ $# = 1 ] && [ -f "$1" ] || { echo "dist/ must hold one wheel: run make wheel"; exit 1; }; } \
    && python3 -m venv /home/venv \
    && /home/venv/bin/pip install --no-cache-dir --constraint /mnt/constraints.txt uv \
    && add="uv pip install --python /home/venv --no-cache --compile-bytecode" \
    && add="$add ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND}" \
    && sed -E "${TORCH:+/^(torch|torchvision|triton|cuda-.*|nvidia-.*)==/d}" /mnt/constraints.txt \
        | $add ${EXTRAS:+--constraint -} "$1${EXTRAS:+[$EXTRAS]}" psutil requests $TORCH \
    && if [ -n "$PACKAGES" ]; then $add $PACKAGES; fi \
    && /home/venv/bin/pip uninstall --no-cache-dir --yes uv \
    && chown --recursive --no-dereference 1000:1000 /home/venv
USER 1000:1000

# Only /tmp need be writable, and every cache is under HOME. torch asks for the user's name, which
# an arbitrary UID would lack.
ENV HOME=/tmp \
    USER=model-server \
    LOG_LOCATION=/tmp/logs \
    METRICS_LOCATION=/tmp/logs
WORKDIR /home/model-server

FROM base AS kserve
EXPOSE 8080 8081 8082
ENTRYPOINT ["flambeau", "kserve"]
CMD ["torchserve", "--start", "--model-store=/mnt/models/model-store", "--ts-config=/mnt/models/config/config.properties"]

FROM base AS sagemaker
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true \
    com.amazonaws.sagemaker.capabilities.multi-models=true
# SageMaker decides who owns a model's files. Build with 0 if only root can read them.
ARG SAGEMAKER_USER=1000:1000
USER $SAGEMAKER_USER
EXPOSE 8080
ENTRYPOINT ["flambeau", "sagemaker"]
CMD ["serve"]

# Last, so that it is the default.
FROM base AS server
COPY --chown=1000:1000 --chmod=644 deploy/docker/config.properties /home/model-server/config.properties
COPY --chmod=755 deploy/docker/entrypoint /opt/flambeau/entrypoint
EXPOSE 8080 8081 8082 7070 7071
ENTRYPOINT ["/opt/flambeau/entrypoint"]
CMD ["serve"]
