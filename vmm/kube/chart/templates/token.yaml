{{- if not .Values.tokenSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: ramify-token
  namespace: {{ .Release.Namespace }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace "ramify-token" | dig "data" "token" (randAlphaNum 48 | b64enc) }}
{{- end }}
