apiVersion: v1
kind: Service
metadata:
  name: graphkiln
spec:
  selector:
    app.kubernetes.io/name: graphkiln
  ports:
    - name: http
      port: 8000
      targetPort: http
