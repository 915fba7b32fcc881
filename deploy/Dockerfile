# From the repository's root: docker build -f deploy/Dockerfile -t scenefind:0.3.0 .
FROM python:3.14-slim-trixie AS build
# "cpu", or a CUDA build of torch such as "cu132".
ARG TORCH=cpu
RUN pip install --no-cache-dir uv==0.14.0 && uv venv /opt/scenefind
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY scenefind scenefind
RUN uv pip install --python /opt/scenefind --no-cache --compile-bytecode --torch-backend "${TORCH}" ".[aws]"

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home scenefind && install -d -o scenefind /data /cache
COPY --from=build /opt/scenefind /opt/scenefind
# Models are downloaded and compiled for the machine's CPU on first use, into /cache.
ENV PATH="/opt/scenefind/bin:${PATH}" SCENEFIND_HOME=/data SCENEFIND_CACHE=/cache HF_HOME=/cache/huggingface
USER 10001
EXPOSE 9280
ENTRYPOINT ["scenefind"]
CMD ["--help"]
