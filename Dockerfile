# docker build --target cpu -t jnn-deploy .      (or --target gpu; docs/deploy.md shows how to run it)

FROM python:3.12-slim AS source
COPY . /source

# pip would take onnxruntime-gpu on x86-64, which is 348 MB and of no use here.
FROM source AS cpu-build
RUN python -m venv /opt/jnn \
 && sed -i 's/"onnxruntime-gpu>=1.19/"onnxruntime>=1.19/' /source/pyproject.toml \
 && /opt/jnn/bin/pip install --no-cache-dir '/source[serve,openvino]'

FROM source AS gpu-build
RUN python -m venv /opt/jnn \
 && /opt/jnn/bin/pip install --no-cache-dir '/source[serve,tensorrt,ort-cuda]'

FROM python:3.12-slim AS base
RUN useradd --create-home --uid 1000 jnn && install -d -o jnn /data
ENV PATH=/opt/jnn/bin:$PATH
USER jnn
WORKDIR /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["jnn-serve", "--host", "0.0.0.0", "--token-file", "/run/secrets/jnn-token", "--store", "/data/queries"]

FROM base AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=gpu-build /opt/jnn /opt/jnn

FROM base AS cpu
COPY --from=cpu-build /opt/jnn /opt/jnn
