apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Ti}
---
apiVersion: v1
kind: Service
metadata:
  name: dicom
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local # keeps the callers' addresses, which the receiver checks
  selector: {role: receiver}
  ports: [{name: dicom, port: 11112, targetPort: dicom}]
---
apiVersion: v1
kind: Service
metadata:
  name: console
spec:
  selector: {role: console}
  ports: [{name: https, port: 443, targetPort: https}]
