# Train on Kubernetes, with KubeRay 1.5.1 or later. Not yet run on a cluster.
#
#   kubectl apply -f cluster/rayjob.yaml
#
# Set the image, the volume claim, the entrypoint's paths and the sizes.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dist-reid
spec:
  # --ranks is the workers' replicas times their GPUs.
  entrypoint: python -m dist_reid.train --data /shared/crops --out /shared/runs/crops --ranks 8
  backoffLimit: 3  # If the head is lost, a new cluster resumes from the run folder.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"  # The image's.
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP  # The dashboard, which takes the job, stays inside the cluster.
      rayStartParams:
        num-cpus: "0"  # No rank runs on the head.
      template:
        spec:
          securityContext: &user
            fsGroup: 1000
          containers:
            - name: head
              image: &image dist-reid  # Built from cluster/Containerfile.
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim:
                claimName: dist-reid  # ReadWriteMany, with the data and the run folder.
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4"}
                volumeMounts: *mounts
            volumes: *volumes
