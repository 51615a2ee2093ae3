# The HTTP scorer. The secret `dualvad` must hold DUALVAD_API_KEY, or every request is refused.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: dualvad
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    applications:
      - name: dualvad
        route_prefix: /
        import_path: dualvad_ray.distributed.serve:build
        args:
          config: [gpu]
          set: [serve.min_replicas=1, serve.max_replicas=8]
  rayClusterConfig:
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
