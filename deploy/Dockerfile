# From the repository's root: docker build -f deploy/Dockerfile -t cadnode .
# For a GPU, add --build-arg TORCH_INDEX=https://pypi.org/simple, whose PyTorch brings its own CUDA libraries.
# They need NVIDIA driver 580 or later on the host.
FROM python:3.11-slim-bookworm AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/cadnode/bin:$PATH
RUN python -m venv /opt/cadnode \
    && pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.14.1 torchvision==0.29.1
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source/.

FROM python:3.11-slim-bookworm
COPY --from=build /opt/cadnode /opt/cadnode
RUN useradd --uid 10001 --no-log-init --home-dir /data cadnode && install -d -o cadnode -g cadnode -m 0700 /data
ENV PATH=/opt/cadnode/bin:$PATH CADNODE_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 11112 8080
# It is unhealthy while a destination fails too, which a restart does not fix.
HEALTHCHECK --start-period=120s --timeout=20s CMD ["cadnode", "status", "--probe", "--config", "/etc/cadnode.toml"]
ENTRYPOINT ["cadnode"]
CMD ["serve", "--config", "/etc/cadnode.toml"]
