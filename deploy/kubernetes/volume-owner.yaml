# Gives the shared volume to the node's user, since fsGroup does not apply to a ReadWriteMany volume by default.
# It is the only pod that runs as root. Leave it out if the volume already belongs to user 10001.
apiVersion: batch/v1
kind: Job
metadata:
  name: volume-owner
spec:
  ttlSecondsAfterFinished: 600 # a Job cannot be changed, so it must be gone before the next upgrade
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chown
          image: cadnode
          command: [chown, "10001:10001", /data]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 32Mi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
