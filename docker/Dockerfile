# Build from the repository's root: docker build -f docker/Dockerfile -t graphkiln .

# Any Debian or Ubuntu image whose python3 is 3.11 or later and has the venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm


FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/graphkiln
WORKDIR /source

# The dependencies come first, so that their layer survives a change to the code.
# The optional secret `pip` is a pip.conf, for a private package index.
COPY pyproject.toml constraints.txt ./
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > requirements.txt \
    && /opt/graphkiln/bin/pip install -c constraints.txt -r requirements.txt

COPY . .
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    /opt/graphkiln/bin/pip install -c constraints.txt . \
    && /opt/graphkiln/bin/pip uninstall --yes pip setuptools


FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libseccomp2 libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin graphkiln \
    && install -d -o graphkiln -g graphkiln -m 700 /var/cache/graphkiln
# Slim images ship the standard library without bytecode. On a read-only root, every new worker would compile it again.
RUN python3 -m compileall -q -x '/(test|tests|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/graphkiln /opt/graphkiln

ENV PATH=/opt/graphkiln/bin:$PATH \
    GRAPHKILN_HOST=0.0.0.0 \
    GRAPHKILN_PORT=8000 \
    GRAPHKILN_CACHE_DIR=/var/cache/graphkiln
# By number, so that Kubernetes can tell that it isn't root.
USER 10001:10001
# The only place that the server writes to, and only when it has no Redis.
VOLUME /var/cache/graphkiln
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python3", "-I", "-S", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['GRAPHKILN_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["graphkiln"]
CMD ["serve"]
