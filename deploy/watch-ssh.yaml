# A patch that lets the Deployment of watch.yaml log in to the nodes: see docs/watch.md.
spec:
  template:
    spec:
      volumes:
        - {name: ssh, secret: {secretName: joinctl-watch-ssh, defaultMode: 0440}}
      containers:
        - name: watch
          args: [watch, --listen, "0.0.0.0:9464", --ssh-key, /etc/ssh/key, --ssh-username, $(SSH_USER)]
          env:
            - {name: SSH_USER, valueFrom: {secretKeyRef: {name: joinctl-watch-ssh, key: user}}}
          volumeMounts:
            - {name: ssh, mountPath: /etc/ssh, readOnly: true}
