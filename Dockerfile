FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/turnlog \
    && /opt/turnlog/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[server,s3,lake]'

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home turnlog \
    && install --directory --owner turnlog --mode 700 /data /artifacts /lake /signing /trusted
COPY --from=build /opt/turnlog /opt/turnlog
ENV PATH=/opt/turnlog/bin:$PATH \
    TURNLOG_HOME=/data \
    TURNLOG_HTTP_HOST=0.0.0.0 \
    TURNLOG_METRICS_HOST=0.0.0.0 \
    TURNLOG_METRICS_PORT=9464
USER 10001
EXPOSE 8080 9464
ENTRYPOINT ["turnlog"]
