# Adds pools to deploy/watch.yaml, which has to be applied first. docs/pools.md says how to make the Secret.
#
# This account can make bootstrap tokens, and so can read and write the Secrets of kube-system: guard it as an administrator's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: joinctl-pools}
rules:
  - {apiGroups: [joinctl.dev], resources: [pools], verbs: [get, list, watch, update]}
  - {apiGroups: [joinctl.dev], resources: [pools/status], verbs: [patch]}
  - {apiGroups: [joinctl.dev], resources: [poolmachines], verbs: [get, list, create, update, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info, kube-root-ca.crt], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: joinctl-pools}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joinctl-pools}
subjects: [{kind: ServiceAccount, name: joinctl-watch, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: joinctl-pools, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [joinctl-pools], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  # A pool of hosts proves each new node with a pod, as `add` does.
  - {apiGroups: [""], resources: [pods], verbs: [create, get]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: joinctl-pools, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: joinctl-pools}
subjects: [{kind: ServiceAccount, name: joinctl-watch, namespace: kube-system}]
---
# Made here, since the right to create one cannot be held to a name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: joinctl-pools, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: joinctl-watch, namespace: kube-system}
spec:
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: joinctl-watch}}
  template:
    metadata: {labels: {app.kubernetes.io/name: joinctl-watch}}
    spec:
      serviceAccountName: joinctl-watch
      # It must not run on the machines that it deletes, nor wait for one that it has yet to make.
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: joinctl.dev/pool, operator: DoesNotExist}]}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: joinctl-watch}}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: cloud, secret: {secretName: joinctl-cloud, defaultMode: 0440}}]
      containers:
        - name: watch
          image: localhost/joinctl:latest # what scripts/image builds; name your registry's copy here
          imagePullPolicy: IfNotPresent
          args: [watch, --pools, --listen, "0.0.0.0:9464"]
          # The Secret holds clouds.yaml and its CA, or the variables of AWS or Azure.
          env: [{name: OS_CLIENT_CONFIG_FILE, value: /etc/openstack/clouds.yaml}]
          envFrom: [{secretRef: {name: joinctl-cloud}}]
          volumeMounts: [{name: cloud, mountPath: /etc/openstack, readOnly: true}]
          ports: [{name: http, containerPort: 9464}]
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 10m, memory: 128Mi}, limits: {memory: 512Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
