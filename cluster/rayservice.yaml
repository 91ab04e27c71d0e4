# An endpoint that stops thinking early, for KubeRay 1.6 or later. Replace IMAGE and BUCKET, and put
# CONFSFT_API_KEY in the Secret confsft-credentials. See docs/serving.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: confsft
spec:
  serveConfigV2: |
    applications:
      - name: confsft
        import_path: jobs.serve:application
        logging_config: {enable_access_log: false}
        args:
          model: Qwen/Qwen3-4B
          rule: s3://BUCKET/rule.json
          replicas: {min: 1, max: 8}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "1"  # For the task that builds the application.
        dashboard-host: 0.0.0.0  # The operator deploys it here, over the pod network.
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: ray-head
              image: IMAGE
              envFrom: [{secretRef: {name: confsft-credentials}}]
              env:
                - name: POD_CLUSTER
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/cluster']"}}
                - name: POD_NAMESPACE
                  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
              ports: [{name: serve, containerPort: 8000}]
              resources:
                limits: {cpu: "4", memory: 24Gi}
              lifecycle:
                # The pod is not ready until this ends, so the application is not built before it.
                postStart:
                  exec:
                    command:
                      - timeout
                      - "300"
                      - bash
                      - -c
                      - >-
                        until ray health-check; do sleep 2; done;
                        python /opt/confsft/cluster/publish_node_types.py
                        --kuberay "$POD_CLUSTER" "$POD_NAMESPACE"
    workerGroupSpecs:
      - groupName: replicas
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {disable-usage-stats: "true"}
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray-worker
                image: IMAGE
                envFrom: [{secretRef: {name: confsft-credentials}}]
                resources:
                  limits: {cpu: "6", memory: 48Gi, nvidia.com/gpu: "1"}
