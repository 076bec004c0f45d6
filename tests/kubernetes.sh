#!/usr/bin/env bash
# A real Kubernetes node for the tests, in namespaces of its own, with no registry and no route out.
#
#   kubernetes.sh fetch      puts the programs in target/kubernetes, unless they are there
#   kubernetes.sh node DIR   runs an empty node in the empty folder DIR, until SIGTERM or SIGINT
#
# The node prints "ready PID". In the network namespace of that process it is 10.200.0.1, and
# DIR/kubeconfig is its administrator's. Services have DNS names, and the default storage class has
# 16 local volumes. Nothing enforces a NetworkPolicy or a volume's size, or serves an Ingress.
# Making the file DIR/reboot kills the kubelet, containerd and every pod, and starts the first two again.
#
# Needs root on Debian 12 after apt-get update, tests/images.sh, micromamba, runc, iptables, iproute2,
# dnsmasq-base and openssl.
set -euo pipefail
script=$(realpath "$0")
tools=$(realpath -m "$(dirname "$script")/../target/kubernetes")
address=10.200.0.1
export PATH=$tools/bin:$tools/conda/bin:$tools/usr/bin:$PATH

fetch() {
    [[ -e $tools/fetched ]] && return
    rm -rf "$tools"
    mkdir -p "$tools/bin"
    cd "$tools"
    micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge \
        kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm >/dev/null
    # Installing them would start their services.
    apt-get -qq -o APT::Sandbox::User=root download \
        containerd containernetworking-plugins etcd-server
    for package in *.deb; do dpkg --extract "$package" . && rm "$package"; done
    # Not every kernel has the nf_tables modules that the default iptables needs.
    for name in ip{,6}tables{,-save,-restore}; do
        ln -s "$(command -v xtables-legacy-multi)" "bin/$name"
    done
    touch fetched
}

write_settings() {
    # One certificate is both the API server's and the administrator's.
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -keyout authority.key -out authority.pem -subj /CN=authority 2>/dev/null
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -CA authority.pem -CAkey authority.key \
        -keyout node.key -out node.pem -subj /O=system:masters/CN=node \
        -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$address,IP:10.96.0.1" 2>/dev/null
    install -m 600 /dev/stdin kubeconfig <<END
apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: node, user: node}}]
clusters: [{name: node, cluster: {server: "https://$address:6443", certificate-authority: authority.pem}}]
users: [{name: node, user: {client-certificate: node.pem, client-key: node.key}}]
END
    mkdir networks hosts logs lib
    cat >networks/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
END
    cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # It would make /opt/containerd.
grpc.address = "$PWD/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true # In a container, root may not lower it.
cni = { bin_dir = "$tools/usr/lib/cni", conf_dir = "$PWD/networks" }
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: authority.pem}}
containerRuntimeEndpoint: unix://$PWD/containerd.sock
cgroupRoot: /$cgroup
clusterDNS: [$address]
clusterDomain: cluster.local
resolvConf: ""
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/plugins
# A full disk must not cost the images, which cannot be pulled again, or the pods.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
}

# They are local, and not hostPath, so that they are root's and obey fsGroup as a cloud's disks do.
volumes() {
    cat <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/no-provisioner
END
    for number in {1..16}; do
        mkdir -p "volumes/$number"
        cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: local-$number}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  local: {path: "$PWD/volumes/$number"}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}
END
    done
}

daemon() { "$@" &>"logs/$1.log" & }

eventually() {
    local deadline=$((SECONDS + 180))
    until "$@" &>logs/attempt; do
        if ((SECONDS > deadline)); then
            echo "no success in time: $*" | cat - logs/attempt >&2
            tail -n 3 logs/*.log >&2
            return 1
        fi
        sleep 0.5
    done
}

# PID 1 of the kubelet, containerd and the pods. Its end is a loss of power for them.
machine() {
    mount -t tmpfs tmpfs /run
    # The kubelet writes each of these for the whole machine, unless it reads this value there.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        stand_in=$(mktemp --tmpdir=/run)
        echo "${setting#*=}" >"$stand_in"
        mount --bind "$stand_in" "/proc/sys/${setting%=*}"
    done
    daemon containerd --config containerd.toml
    eventually ctr --address containerd.sock --namespace k8s.io images import pause.tar
    eventually kubectl get --raw /readyz
    daemon kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip $address
    until rm reboot 2>/dev/null; do sleep 0.5; done
}

# The node's PID 1. Its processes, mounts and network all end with it.
init() {
    export KUBECONFIG=$PWD/kubeconfig
    hostname node
    mount -t tmpfs tmpfs /run
    mount --bind lib /var/lib
    mount --bind logs /var/log
    ip link set lo up
    ip link add node up type bridge
    ip address add $address/24 dev node
    ip route add 10.96.0.0/16 dev node
    sysctl --quiet net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1

    while unshare --mount --pid --fork --mount-proc "$script" machine; do :; done &
    daemon etcd --data-dir /run/etcd
    daemon dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ --hostsdir="$PWD/hosts"
    daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $address \
        --service-cluster-ip-range 10.96.0.0/16 --authorization-mode RBAC \
        --tls-cert-file node.pem --tls-private-key-file node.key --client-ca-file authority.pem \
        --kubelet-client-certificate node.pem --kubelet-client-key node.key \
        --kubelet-preferred-address-types InternalIP --service-account-issuer https://node \
        --service-account-key-file node.pem --service-account-signing-key-file node.key
    eventually kubectl get --raw /readyz
    local controller=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
    daemon kube-controller-manager "${controller[@]}" --root-ca-file authority.pem \
        --service-account-private-key-file node.key --flex-volume-plugin-dir /var/lib/kubelet/plugins
    daemon kube-scheduler "${controller[@]}"
    # With any other number it resizes the whole machine's table of connections.
    daemon kube-proxy --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0
    volumes | kubectl create --validate=false --filename - >/dev/null
    kubectl get services --all-namespaces --watch --no-headers |
        while read -r namespace name _ ip _; do
            echo "$ip $name.$namespace.svc.cluster.local" >"hosts/$name.$namespace"
        done &
    eventually kubectl wait --for condition=Ready node/node
    eventually kubectl get serviceaccount/default
    touch ready
    wait
}

clean_up() {
    # Killing unshare kills the node's PID 1.
    [[ -z ${namespaces:-} ]] || kill -KILL "$namespaces" 2>/dev/null || true
    wait 2>/dev/null
    for hierarchy in "${hierarchies[@]}"; do
        [[ ! -d $hierarchy/$cgroup ]] || eventually find "$hierarchy/$cgroup" -depth -type d -delete
    done
    find . -mindepth 1 -xdev -delete
}

node() {
    [[ -e $tools/fetched ]] || { echo "run $0 fetch first" >&2 && exit 2; }
    cd "$1"
    [[ -z $(ls -A) ]] || { echo "$1 is not empty" >&2 && exit 2; }
    cgroup=towline-node-$$
    mapfile -t hierarchies < <(findmnt --noheadings --list --output TARGET --types cgroup,cgroup2)
    trap clean_up EXIT
    trap exit TERM INT
    write_settings
    printf 'FROM localhost/towline-test-busybox\nCMD ["sleep", "2147483647"]\n' >pause.Containerfile
    CONTAINERS_CONF=$(dirname "$script")/containers.conf podman build --quiet --pull=never \
        --file pause.Containerfile --tag "docker-archive:$PWD/pause.tar:localhost/pause:1" hosts >/dev/null
    for hierarchy in "${hierarchies[@]}"; do mkdir -p "$hierarchy/$cgroup"; done
    env --ignore-environment PATH="$PATH" HOME="$PWD" setpriv --pdeathsig KILL \
        unshare --net --mount --pid --uts --fork --kill-child --mount-proc "$script" init &
    namespaces=$!
    until [[ -e ready ]]; do
        kill -0 "$namespaces"
        sleep 0.2
    done
    echo "ready $namespaces"
    wait
}

case ${1:-} in
fetch | node | init | machine) "$@" ;;
*) echo "usage: $0 fetch | node DIR" >&2 && exit 2 ;;
esac
