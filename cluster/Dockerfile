# From the repository's root: docker build --file cluster/Dockerfile --tag dualvad-ray:0.1.0 .
# One image serves the head and the workers: torch's wheels bring their own CUDA libraries.
FROM python:3.11-slim-bookworm

# Triton compiles with gcc, Ray's launcher copies files with rsync, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY dualvad_ray dualvad_ray
RUN pip install --no-cache-dir --constraint constraints.txt '.[train,serve,teacher]' boto3
COPY jobs jobs
COPY configs configs

ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
