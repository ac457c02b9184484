# docker build -t scrapy-fleet .
# docker build -t scrapy-fleet-browser --target browser .
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS system
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp fleet \
    && install -d -o fleet -g fleet /data
COPY deploy/healthcheck.py /usr/local/lib/healthcheck.py
ENV PATH=/opt/fleet/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    FLEET_DIR=/data \
    FLEET_METRICS_PORT=9410
WORKDIR /data
# A worker's metrics, and `serve`.
EXPOSE 9410 9400
HEALTHCHECK --interval=30s --timeout=20s --start-period=30s \
    CMD ["python3", "/usr/local/lib/healthcheck.py"]
# tini reaps the processes that Chromium and the embedded Redis leave behind.
ENTRYPOINT ["tini", "--", "fleet"]
CMD ["--help"]

FROM system AS build
ARG EXTRAS="--extra kafka --extra postgresql --extra rabbitmq --extra s3"
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-pip \
    && pip install --no-cache-dir --target /opt/uv uv==0.13.15
ENV PATH=/opt/uv/bin:$PATH \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1 \
    UV_PROJECT_ENVIRONMENT=/opt/fleet \
    UV_PYTHON=/usr/bin/python3
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project $EXTRAS
COPY . .
RUN uv sync --frozen --no-dev --no-editable $EXTRAS

FROM build AS build-browser
RUN uv sync --frozen --no-dev --no-editable --inexact --extra browser

FROM system AS browser
# libatomic1 is for the Node.js inside Playwright.
RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium-headless-shell fonts-liberation \
        libatomic1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-browser /opt/fleet /opt/fleet
USER 10001:10001

FROM system AS worker
COPY --from=build /opt/fleet /opt/fleet
USER 10001:10001
