---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: snapshots.ramify-vmm.github.io
spec:
  group: ramify-vmm.github.io
  names:
    categories:
    - ramify
    kind: Snapshot
    listKind: SnapshotList
    plural: snapshots
    shortNames:
    - snap
    singular: snapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.sandbox
      name: Sandbox
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.reference
      name: Reference
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Snapshot is a sandbox's memory, disk and CPU state in a registry.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
            type: string
          metadata:
            type: object
          spec:
            description: SnapshotSpec says what to take, or names what has been pushed.
            properties:
              machine:
                description: Machine is that snapshot's, by which its sandboxes are
                  scheduled.
                properties:
                  baseline:
                    default: x86-64-v3
                    description: Baseline is the level of the x86-64 psABI whose features
                      the guest sees. With host, it sees its first node's, and moves
                      only to nodes with the same.
                    enum:
                    - host
                    - x86-64-v2
                    - x86-64-v3
                    - x86-64-v4
                    type: string
                  cpus:
                    default: 1
                    format: int32
                    maximum: 254
                    minimum: 1
                    type: integer
                  features:
                    description: Features is the label cpu-features of the first node,
                      for the baseline host.
                    pattern: ^[0-9a-f]{1,32}$
                    type: string
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 512Mi
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: memory must be from 64Mi to 64Gi
                      rule: '!quantity(string(self)).isLessThan(quantity(''64Mi''))
                        && !quantity(string(self)).isGreaterThan(quantity(''64Gi''))'
                  vendor:
                    description: Vendor is that of the processor. A guest keeps the
                      one that it has booted on.
                    pattern: ^[A-Za-z]{1,12}$
                    type: string
                  workload:
                    description: Workload says that the guest is ramify's test guest.
                    type: boolean
                type: object
              reference:
                description: Reference names a snapshot that `ramify snapshot push`
                  has sent.
                maxLength: 512
                minLength: 1
                type: string
              sandbox:
                description: Sandbox is the name of one in this namespace, which runs
                  on.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
            type: object
            x-kubernetes-validations:
            - message: spec cannot change; make another Snapshot
              rule: self == oldSelf
            - message: a reference needs its machine, and a sandbox has its own
              rule: has(self.reference) == has(self.machine)
            - message: exactly one of the fields in [sandbox reference] must be set
              rule: (has(self.sandbox)?1:0)+(has(self.reference)?1:0) == 1
          status:
            description: SnapshotStatus has its reference and its machine once it
              is ready.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              machine:
                description: A Machine is what a guest sees of its hardware.
                properties:
                  baseline:
                    default: x86-64-v3
                    description: Baseline is the level of the x86-64 psABI whose features
                      the guest sees. With host, it sees its first node's, and moves
                      only to nodes with the same.
                    enum:
                    - host
                    - x86-64-v2
                    - x86-64-v3
                    - x86-64-v4
                    type: string
                  cpus:
                    default: 1
                    format: int32
                    maximum: 254
                    minimum: 1
                    type: integer
                  features:
                    description: Features is the label cpu-features of the first node,
                      for the baseline host.
                    pattern: ^[0-9a-f]{1,32}$
                    type: string
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 512Mi
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: memory must be from 64Mi to 64Gi
                      rule: '!quantity(string(self)).isLessThan(quantity(''64Mi''))
                        && !quantity(string(self)).isGreaterThan(quantity(''64Gi''))'
                  vendor:
                    description: Vendor is that of the processor. A guest keeps the
                      one that it has booted on.
                    pattern: ^[A-Za-z]{1,12}$
                    type: string
                  workload:
                    description: Workload says that the guest is ramify's test guest.
                    type: boolean
                type: object
              reference:
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
