# These narrow what RBAC alone can only grant whole.
{{- define "ramify.policy" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec: {policyName: {{ . }}, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ . }}
{{- end }}
{{- template "ramify.policy" "ramify-access" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [ramify-vmm.github.io], apiVersions: ["*"], operations: [CREATE], resources: [grants, snapshots, sandboxes]}
  variables:
    # A branch or a snapshot has all that is in the guest.
    - name: sandbox
      expression: "dyn(object).spec.?from.orValue(dyn(object).spec).?sandbox.orValue('')"
  validations:
    - expression: >-
        variables.sandbox == '' || authorizer.group('ramify-vmm.github.io').resource('sandboxes').subresource('exec')
        .namespace(request.namespace).name(variables.sandbox).check('create').allowed()
      messageExpression: "'this needs the right to create sandboxes/exec for ' + variables.sandbox"
      reason: Forbidden
---
{{- template "ramify.policy" "ramify-node" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - {name: controller, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:ramify-node'"}
  validations:
    - expression: "request.userInfo.?extra['authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]"
      message: a controller may change only its own node
    - expression: >-
        object.?spec == oldObject.?spec && object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        {{- range list "labels" "annotations" }} &&
        [object, oldObject].all(o, o.metadata.?{{ . }}.orValue({}).all(key,
        key.startsWith('ramify-vmm.github.io/') || object.metadata.?{{ . }}[key] == oldObject.metadata.?{{ . }}[key]))
        {{- end }}
      message: a controller may change only ramify's labels and annotations
---
{{- template "ramify.policy" "ramify-cluster" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [pods]}
      - {apiGroups: [policy], apiVersions: [v1], operations: [CREATE, DELETE], resources: [poddisruptionbudgets]}
  matchConditions:
    - {name: controller, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:ramify-cluster'"}
  validations:
    - expression: "'ramify-vmm.github.io/placeholder' in (oldObject == null ? object : oldObject).metadata.?labels.orValue({})"
      message: the controller may work only on placeholders and their budgets
