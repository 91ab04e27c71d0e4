# The fields of ray.io/v1, from the API reference that KubeRay 1.6.2 generates from its CRD types
# (ray-project/kuberay, docs/reference/api.md, Apache-2.0). This is not the CRD itself: it lists
# only the fields that cluster/ uses, and refuses all others. Add a field from that reference.
# `kubernetes` stands for the definitions in Kubernetes' own strict schema.
type: object
additionalProperties: false
required: [apiVersion, kind, metadata, spec]
properties:
  apiVersion: {const: ray.io/v1}
  kind: {enum: [RayCluster, RayJob, RayService]}
  metadata: {$ref: "kubernetes#/$defs/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"}
  spec: true
oneOf:
  - properties: {kind: {const: RayCluster}, spec: {$ref: "#/$defs/RayClusterSpec"}}
  - properties: {kind: {const: RayJob}, spec: {$ref: "#/$defs/RayJobSpec"}}
  - properties: {kind: {const: RayService}, spec: {$ref: "#/$defs/RayServiceSpec"}}

$defs:
  Strings: {type: object, additionalProperties: {type: string}}
  Pod: {$ref: "kubernetes#/$defs/io.k8s.api.core.v1.PodTemplateSpec"}

  RayJobSpec:
    type: object
    additionalProperties: false
    properties:
      entrypoint: {type: string}
      backoffLimit: {type: integer}
      shutdownAfterJobFinishes: {type: boolean}
      ttlSecondsAfterFinished: {type: integer}
      rayClusterSpec: {$ref: "#/$defs/RayClusterSpec"}

  RayServiceSpec:
    type: object
    additionalProperties: false
    properties:
      serveConfigV2: {type: string}
      rayClusterConfig: {$ref: "#/$defs/RayClusterSpec"}

  RayClusterSpec:
    type: object
    additionalProperties: false
    required: [headGroupSpec]
    properties:
      rayVersion: {type: string}
      authOptions:
        type: object
        additionalProperties: false
        properties:
          mode: {enum: [disabled, token]}
      enableInTreeAutoscaling: {type: boolean}
      autoscalerOptions:
        type: object
        additionalProperties: false
        properties:
          version: {enum: [v1, v2]}
          idleTimeoutSeconds: {type: integer}
      headGroupSpec: {$ref: "#/$defs/HeadGroupSpec"}
      workerGroupSpecs: {type: array, items: {$ref: "#/$defs/WorkerGroupSpec"}}

  HeadGroupSpec:
    type: object
    additionalProperties: false
    required: [template]
    properties:
      serviceType: {type: string}
      rayStartParams: {$ref: "#/$defs/Strings"}
      template: {$ref: "#/$defs/Pod"}

  WorkerGroupSpec:
    type: object
    additionalProperties: false
    required: [groupName, template]
    properties:
      groupName: {type: string}
      labels: {$ref: "#/$defs/Strings"}
      replicas: {type: integer}
      minReplicas: {type: integer}
      maxReplicas: {type: integer}
      rayStartParams: {$ref: "#/$defs/Strings"}
      template: {$ref: "#/$defs/Pod"}
