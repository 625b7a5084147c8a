FROM python:3.11.13-slim-bookworm

# "cpu" leaves out several gigabytes of CUDA libraries. "cuda" takes PyPI's build, which has them.
ARG TORCH=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

COPY constraints.txt /tmp/
RUN if [ "$TORCH" = cpu ]; then set -- --index-url https://download.pytorch.org/whl/cpu; fi \
    && pip install "$@" $(grep -E '^torch(vision)?==' /tmp/constraints.txt)

COPY . /tmp/lookalike
RUN pip install --constraint /tmp/constraints.txt /tmp/lookalike \
    && useradd --create-home --uid 1000 lookalike \
    && install --directory --owner lookalike /cache

USER lookalike
WORKDIR /home/lookalike
ENV XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface NUMBA_CACHE_DIR=/cache/numba PYTHONUNBUFFERED=1
ENV GLIBC_TUNABLES=glibc.malloc.hugetlb=1
ENTRYPOINT ["lookalike"]
