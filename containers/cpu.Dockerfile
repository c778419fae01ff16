# PyTorch and Horovod for CPUs: enough to try the examples on a machine with no GPU.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE} AS torch
# Give the index of PyTorch's CPU builds, to leave out some gigabytes of CUDA.
ARG TORCH_INDEX=
RUN pip install --no-cache-dir ${TORCH_INDEX:+--extra-index-url $TORCH_INDEX} \
    torch==2.13.0 numpy scikit-learn

FROM torch AS wheel
RUN apt-get update && apt-get install -y --no-install-recommends g++ make
COPY build-horovod.sh /tmp/
RUN sh /tmp/build-horovod.sh "$(command -v python)" /wheels

FROM torch
COPY --from=wheel /wheels /tmp/wheels
RUN pip install --no-cache-dir /tmp/wheels/*.whl && rm -r /tmp/wheels
