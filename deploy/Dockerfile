# From the repository's root: docker build -f deploy/Dockerfile --target cpu -t streamer .

FROM python:3.14-slim-bookworm AS build
ENV PATH=/opt/streamer/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY constraints.txt ./
# An index of PyTorch's own builds. Without one, torch brings 4 GB of CUDA libraries.
ARG TORCH_INDEX=""
# Torch comes first, so that a change to the source does not fetch it again. Such an index lacks
# the pinned versions of its dependencies, which the next step installs.
RUN python -m venv /opt/streamer \
    && pip install --no-cache-dir --constraint constraints.txt \
        ${TORCH_INDEX:+--no-deps --index-url "$TORCH_INDEX"} torch
COPY pyproject.toml README.md ./
COPY streamer streamer
RUN pip install --no-cache-dir --constraint constraints.txt '.[avro]'

FROM python:3.14-slim-bookworm AS runtime
RUN groupadd --gid 10001 streamer \
    && useradd --uid 10001 --gid 10001 --no-create-home --no-log-init streamer \
    && install -d -o 10001 -g 10001 /data
COPY --from=build /opt/streamer /opt/streamer
# Kernels are compiled for the host's processor, so they are kept on the volume, not in the image.
ENV PATH=/opt/streamer/bin:$PATH NUMBA_CACHE_DIR=/data/kernels
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 9464
HEALTHCHECK --interval=15s --timeout=10s --start-period=2m \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9464/healthz')"]
ENTRYPOINT ["streamer"]
CMD ["run", "kafka://kafka:9092/events", "--state", "/data/state", "--export", "/data/export", "--listen", "0.0.0.0:9464"]

# Torch's packages hold the CUDA libraries, and the container runtime adds the driver.
FROM runtime AS cuda
ENV STREAMER_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
ENV STREAMER_DEVICE=cpu
