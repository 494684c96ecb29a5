# The image from `make dist`, where you have pushed it. Placeholder Pods run it in every
# namespace, so the nodes must be able to pull it without a Secret.
image: ""

# The nodes that run sandboxes.
nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations: []

# The directory on each node that holds its VMs.
home: /var/lib/ramify
# The port of each node at which the other nodes and kubectl-ramify reach its daemon.
port: 8889
# A Secret whose key "token" all daemons take. By default one is made.
tokenSecret: ""
# How long a daemon has to suspend its VMs when it is replaced.
terminationGracePeriodSeconds: 600
# More variables for the daemons and the controllers, such as RAMIFY_LOG_FORMAT or HTTPS_PROXY.
env: {}

snapshots:
  # HOST/PATH in a registry. Each namespace's snapshots go to HOST/PATH/NAMESPACE.
  repository: ""

# A Secret of the type kubernetes.io/dockerconfigjson, for snapshots and for the sandboxes' images.
registrySecret: ""
