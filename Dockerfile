# docker build -t halay .
# For GPUs, give --build-arg BASE= an Ubuntu 24.04 image with the CUDA toolkit, cuDNN and NCCL.
ARG BASE=debian:12
FROM $BASE
COPY . /tmp/halay
RUN /tmp/halay/scripts/install /usr/local && rm -rf /tmp/halay /var/lib/apt/lists/*
# Open MPI refuses to run as root by default, and a container's user is often root.
ENV OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
ENTRYPOINT ["halay"]
CMD ["--help"]
