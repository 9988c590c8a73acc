# From the top of the checkout: docker build -f deploy/Dockerfile -t ogive .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv && uv venv /opt/ogive
ENV VIRTUAL_ENV=/opt/ogive UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
# The dependencies get a layer of their own. Ogive uses no GPU, and CUDA's libraries weigh gigabytes.
COPY pyproject.toml .
RUN uv pip install --torch-backend cpu -r pyproject.toml
COPY . .
RUN uv pip install --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home ogive && install -d -o ogive /data
COPY --from=build /opt/ogive /opt/ogive
ENV PATH=/opt/ogive/bin:$PATH NUMBA_CACHE_DIR=/home/ogive/kernels OGIVE_DATA=/data
USER 10001
WORKDIR /home/ogive
# The demo compiles the service's kernels into NUMBA_CACHE_DIR, so that no start has to. Another kind of
# processor compiles its own.
RUN ogive demo --out demo && rm -r demo
EXPOSE 8000
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
ENTRYPOINT ["ogive"]
CMD ["serve", "--host", "0.0.0.0"]
