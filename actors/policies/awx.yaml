# The AWX resource operator, tower.ansible.com/v1alpha1. Only the result tells how the job in AWX went.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: awx-ansible-job}
spec:
  group: tower.ansible.com
  kind: AnsibleJob
  health:
    failed: self.status.ansibleJobResult.status in ["failed", "error", "canceled"]
    ready: self.status.ansibleJobResult.status == "successful"
    message: >-
      "the status of its job is " + self.?status.?ansibleJobResult.?status.orValue("not reported")
