# The frontend, with the static executor that it gives to pods on Kubernetes. After scripts/packages:
#
#   podman build -t towline-frontend -f examples/frontend.Containerfile target/debian
#   podman run -d -v towline:/var/lib/towline -p 127.0.0.1:8888:8888 -p 8443:8443 \
#       -e TOWLINE_ADVERTISE=towline.example.com:8443 towline-frontend
ARG BASE=debian:bookworm-slim
FROM $BASE

# What the base lacks.
ARG PACKAGES="ca-certificates"
COPY towline-frontend_*.deb /tmp/
# A fixed ID, so that the next image can read this one's volume.
RUN if [ -n "$PACKAGES" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES; \
    fi \
    && useradd --uid 8443 --user-group --home-dir /var/lib/towline --shell /usr/sbin/nologin towline \
    && dpkg --install /tmp/towline-frontend_*.deb \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/*

USER 8443:8443
ENV TOWLINE_STATE_DIR=/var/lib/towline TOWLINE_LISTEN=0.0.0.0:8888
VOLUME /var/lib/towline
EXPOSE 8888 8443
ENTRYPOINT ["towline-frontend"]
