apiVersion: apps/v1
kind: Deployment
metadata:
  name: receiver
spec:
  replicas: 2
  selector:
    matchLabels: {role: receiver}
  template:
    metadata:
      labels: {role: receiver}
    spec:
      containers:
        - name: cadnode
          image: cadnode
          args: [serve, --config, /etc/cadnode/cadnode.toml, --role, receiver]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          ports: [{name: dicom, containerPort: 11112}]
          # Ready while port 11112 (2B68) is in the state LISTEN (0A). A tcpSocket probe would come from an address
          # that is not in receiver.callers, so each one would be audited as a refused association.
          readinessProbe:
            exec:
              command: [grep, -Eqs, ":2B68 0+:0000 0A ", /proc/net/tcp, /proc/net/tcp6]
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 3
  selector:
    matchLabels: {role: worker}
  template:
    metadata:
      labels: {role: worker}
    spec:
      containers:
        - name: cadnode
          image: cadnode
          args: [serve, --config, /etc/cadnode/cadnode.toml, --role, worker]
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 3Gi} # for a GPU, add nvidia.com/gpu: 1 and use the CUDA image
          env: [{name: OMP_NUM_THREADS, value: "2"}] # the cores that it asks for, not all that the host has
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sender
spec:
  replicas: 2
  selector:
    matchLabels: {role: sender}
  template:
    metadata:
      labels: {role: sender}
    spec:
      containers:
        - name: cadnode
          image: cadnode
          args: [serve, --config, /etc/cadnode/cadnode.toml, --role, sender]
          resources:
            requests: {cpu: "0.5", memory: 1Gi}
            limits: {memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: console
spec:
  replicas: 2
  selector:
    matchLabels: {role: console}
  template:
    metadata:
      labels: {role: console}
    spec:
      containers:
        - name: cadnode
          image: cadnode
          args: [serve, --config, /etc/cadnode/cadnode.toml, --role, console]
          resources:
            requests: {cpu: "0.5", memory: 1Gi}
            limits: {memory: 1Gi}
          ports: [{name: https, containerPort: 8443}]
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
          startupProbe: # allows an hour, since this pod may be the one that migrates the database
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
