# The template `base`, with what programs that were written for E2B expect. See docs/e2b.md.
#
#   podman build -t localhost/e2b-base - <examples/e2b-base.Containerfile
ARG BASE=debian:bookworm-slim
FROM $BASE

# Add the agent's tools here.
ARG PACKAGES="ca-certificates curl git procps python3 python3-pip python3-venv python-is-python3 sudo"
RUN apt-get update && apt-get install -y --no-install-recommends $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --user-group --shell /bin/bash user \
    && printf '%s\n' 'Defaults !fqdn' 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user \
    && chmod 440 /etc/sudoers.d/user

# So that `pip install` works outside a virtual environment.
ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1
USER user
