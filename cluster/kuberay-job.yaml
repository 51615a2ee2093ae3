# One scan on a cluster of its own. The secret `dualvad` holds the buckets' credentials.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dualvad-scan
spec:
  entrypoint: python jobs/scan_archive.py s3://YOUR_BUCKET/videos --out s3://YOUR_BUCKET/runs/first --config gpu
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP  # The dashboard is reached only from inside Kubernetes, and with the token.
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: YOUR_REGISTRY/dualvad-ray:0.1.0
              envFrom: &secrets
                - secretRef: {name: dualvad}
              resources:
                requests: {cpu: 2, memory: 16Gi}
                limits: {cpu: 2, memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: YOUR_REGISTRY/dualvad-ray:0.1.0
                envFrom: *secrets
                resources:
                  requests: {cpu: 6, memory: 24Gi, nvidia.com/gpu: 1}
                  limits: {cpu: 6, memory: 24Gi, nvidia.com/gpu: 1}
