# A sandbox that boots systemd, which runs the executor. After scripts/packages:
#
#   podman build -t towline-sandbox -f examples/sandbox.Containerfile target/debian
#   podman run -d -e TOWLINE_JOIN towline-sandbox
ARG BASE=debian:bookworm-slim
FROM $BASE

# What the base lacks. Add the agent's tools here.
ARG PACKAGES="systemd ca-certificates"
COPY towline-executor_*.deb /tmp/
RUN if [ -n "$PACKAGES" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES; \
    fi \
    && dpkg --install /tmp/towline-executor_*.deb \
    && ln -sf /lib/systemd/systemd /sbin/init \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/* \
    && : >/etc/machine-id

STOPSIGNAL SIGRTMIN+3
CMD ["/sbin/init"]
