FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY schemas schemas
COPY services services
RUN python -m venv /opt/kerneltide && /opt/kerneltide/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/kerneltide /opt/kerneltide
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/kerneltide kerneltide
ENV PATH=/opt/kerneltide/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    KERNELTIDE_LISTEN=0.0.0.0
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/kerneltide
EXPOSE 9464 9465
ENTRYPOINT ["kerneltide"]
CMD ["--help"]
