apiVersion: tower.ansible.com/v1alpha1
kind: AnsibleJob
metadata: {name: ready-job}
status: {ansibleJobResult: {status: successful}}
---
apiVersion: tower.ansible.com/v1alpha1
kind: AnsibleJob
metadata: {name: progressing-not-launched}
status: {k8sJob: {created: true}}
---
apiVersion: tower.ansible.com/v1alpha1
kind: AnsibleJob
metadata: {name: progressing-job}
status: {ansibleJobResult: {status: pending}}
---
apiVersion: tower.ansible.com/v1alpha1
kind: AnsibleJob
metadata: {name: failed-job}
status: {ansibleJobResult: {status: error}}
