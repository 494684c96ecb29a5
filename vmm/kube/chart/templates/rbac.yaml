{{- range $name := list "ramify-cluster" "ramify-node" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [ramify-vmm.github.io], resources: [sandboxes, snapshots, grants], verbs: [list, watch]}
  - {apiGroups: [ramify-vmm.github.io], resources: [sandboxes/status, snapshots/status, grants/status], verbs: [update]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  {{- if eq $name "ramify-cluster" }}
  - {apiGroups: [ramify-vmm.github.io], resources: [grants], verbs: [delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch, create, delete]}
  {{- else }}
  - {apiGroups: [ramify-vmm.github.io], resources: [sandboxes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ramify-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [ramify-vmm.github.io], resources: [sandboxes, snapshots], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ramify-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - {apiGroups: [ramify-vmm.github.io], resources: [sandboxes, snapshots], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}
  - {apiGroups: [ramify-vmm.github.io], resources: [grants], verbs: [get, list, watch, create]}
  - {apiGroups: [ramify-vmm.github.io], resources: [sandboxes/exec], verbs: [create]}
