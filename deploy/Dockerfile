# From the repository's root: docker build -f deploy/Dockerfile -t seamreach:0.1.0 .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/seamreach UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
RUN uv sync --frozen --no-default-groups --all-extras --no-install-project
COPY src src
RUN uv sync --frozen --no-default-groups --all-extras --no-editable

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home seamreach && install -d -o seamreach -m 700 /var/lib/seamreach
COPY --from=build /opt/seamreach /opt/seamreach
ENV PATH=/opt/seamreach/bin:$PATH
USER 10001
WORKDIR /etc/seamreach
EXPOSE 8080
HEALTHCHECK --interval=5s --start-period=30s CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/readyz')"]
ENTRYPOINT ["seamreach"]
CMD ["serve", "--config", "/etc/seamreach/seamreach.yaml", "--data", "/var/lib/seamreach", "--host", "0.0.0.0"]
