# What the pods of every role share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  # A new release migrates the database, so no pod of the old one may run beside it.
  strategy: {type: Recreate}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001 # for the secrets. The shared volume gets its owner from volume-owner.yaml.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cadnode
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/cadnode, readOnly: true}
            - {name: secrets, mountPath: /run/cadnode, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: settings, configMap: {name: settings}}
        - {name: secrets, secret: {secretName: cadnode, defaultMode: 0440}}
        - {name: scratch, emptyDir: {}}
