---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: grants.ramify-vmm.github.io
spec:
  group: ramify-vmm.github.io
  names:
    kind: Grant
    listKind: GrantList
    plural: grants
    singular: grant
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.sandbox
      name: Sandbox
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Grant lets the holder of a token run commands, use files and
          read logs in one sandbox. kubectl-ramify makes one for each call.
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
            description: GrantSpec holds no secret.
            properties:
              sandbox:
                description: Name is that of another resource in the same namespace.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              tokenSHA256:
                pattern: ^[0-9a-f]{64}$
                type: string
            required:
            - sandbox
            - tokenSHA256
            type: object
            x-kubernetes-validations:
            - message: spec cannot change
              rule: self == oldSelf
          status:
            description: GrantStatus says where the token works, or why it does not.
            properties:
              ca:
                type: string
              decided:
                type: boolean
              refusal:
                type: string
              url:
                type: string
              vm:
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
