apiVersion: apps/v1
kind: Deployment
metadata:
  name: ramify-cluster
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ramify-cluster}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ramify-cluster}
    spec:
      serviceAccountName: ramify-cluster
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: controller
          image: {{ quote .Values.image }}
          command: [ramify-kube, cluster, {{ quote .Values.image }}]
          env:
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
