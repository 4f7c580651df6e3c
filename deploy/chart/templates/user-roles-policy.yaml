{{- /*
RBAC cannot limit `create` to some Secrets. Without this policy, an editor could supply a member's missing credentials,
or have a ServiceAccount's token written into the one Secret that editors may read. So it is installed with the roles.
*/}}
{{- if and .Values.userRoles.create (include "fleetcast.isNativeHub" .) }}
{{- $name := print (include "fleetcast.name" .) "-edit" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fleetcast.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  # The field is atomic. Without the server's defaults in it, a second tool that applies the policy has a conflict.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [secrets]
        scope: "*"
  matchConditions:
    # The second check holds for a request that was authorized just before its user lost the role.
    - name: is-editor
      expression: >-
        authorizer.group('admission.fleetcast.io').resource('payloads').namespace(request.namespace).check('create').allowed()
        || !authorizer.requestResource.check('create').allowed()
    # Whoever may update every Secret in the namespace can already change the credentials.
    - name: may-not-update-secrets
      expression: >-
        !authorizer.group('').resource('secrets').namespace(request.namespace).check('update').allowed()
  variables:
    - name: expected
      expression: >-
        object.metadata.?name.orValue('') == 'fleetcast-payload-key'
        ? {'type': 'fleetcast.io/payload-key', 'key': 'key'}
        : {'type': 'fleetcast.io/manifests', 'key': 'manifests.json.gz'}
  validations:
    - expression: >-
        object.?type.orValue('') == variables.expected['type']
        && object.?immutable.orValue(false)
        && (!has(object.data) || object.data.all(key, key == variables.expected['key']))
      reason: Forbidden
      message: >-
        the role {{ $name }} may create only the Secrets that `fleetcast apply` makes: immutable, of the type
        fleetcast.io/manifests, with the one key manifests.json.gz; other Secrets need {{ include "fleetcast.name" . }}-admin
    # Otherwise the right to preview could supply the missing payload of a Work, and so deliver.
    - expression: >-
        object.metadata.?name.orValue('').startsWith('preview.fleetcast.io-')
        || authorizer.group('fleetcast.io').resource('works').namespace(request.namespace).check('create').allowed()
        || !authorizer.group('admission.fleetcast.io').resource('previews').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: >-
        the role {{ include "fleetcast.name" . }}-preview may create only the payloads that `fleetcast diff` makes; `apply` needs {{ $name }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fleetcast.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
