{{- $image := required "set image to where you have pushed the image from make dist" .Values.image }}
{{- $confined := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) "seccompProfile" (dict "type" "RuntimeDefault") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ramify-node
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ramify-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ramify-node}
    spec:
      serviceAccountName: ramify-node
      # The VMs run in this Pod, on the room that their placeholders reserve.
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      initContainers:
        - name: certificate
          image: {{ quote $image }}
          command: [ramify-kube, certificate, /var/lib/ramify/tls, $(HOST_IP)]
          env: &env
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: RAMIFY_HOME, value: /var/lib/ramify/home}
            - {name: RAMIFY_TOKEN_FILE, value: /etc/ramify/token/token}
            - {name: RAMIFY_TLS_CERT, value: /var/lib/ramify/tls/tls.crt}
            - {name: RAMIFY_TLS_KEY, value: /var/lib/ramify/tls/tls.key}
            - {name: XDG_CACHE_HOME, value: /var/lib/ramify/cache}
            - {name: DOCKER_CONFIG, value: /etc/ramify/registry}
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          securityContext: {{ toJson $confined }}
          volumeMounts: &mounts
            - {name: home, mountPath: /var/lib/ramify}
            - {name: tmp, mountPath: /tmp}
            - {name: token, mountPath: /etc/ramify/token, readOnly: true}
            {{- if .Values.registrySecret }}
            - {name: registry, mountPath: /etc/ramify/registry, readOnly: true}
            {{- end }}
      containers:
        - name: daemon
          image: {{ quote $image }}
          command: [ramify, serve, --host=kvm, --suspend-on-exit, "--listen=:{{ .Values.port }}"]
          env: *env
          volumeMounts: *mounts
          # It opens /dev/kvm and makes a cgroup for each VM. Each worker then gives up all of that.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          ports:
            - {name: api, containerPort: {{ .Values.port }}, hostPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: HTTPS}
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
        - name: controller
          image: {{ quote $image }}
          command: [ramify-kube, node, $(NODE_NAME), $(HOST_IP), {{ printf "--repository=%s" .Values.snapshots.repository | quote }}]
          env: *env
          volumeMounts: *mounts
          securityContext: {{ toJson $confined }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
      volumes:
        - name: home
          hostPath: {path: {{ quote .Values.home }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        - name: token
          secret: {secretName: {{ .Values.tokenSecret | default "ramify-token" | quote }}}
        {{- with .Values.registrySecret }}
        - name: registry
          secret: {secretName: {{ quote . }}, items: [{key: .dockerconfigjson, path: config.json}]}
        {{- end }}
