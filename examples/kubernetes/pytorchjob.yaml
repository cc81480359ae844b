# A PyTorchJob that joins kerneltide. The lines between "kerneltide" and "end" are all that it adds.
# The chart needs agent.enabled and agent.jobs.enabled. See docs/rollout.md.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: llama
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: registry.example/train:1.0
              command: [python, train.py]
              resources:
                limits: {nvidia.com/gpu: 1}
              # kerneltide
              env:
                # If the image sets PYTHONPATH, repeat its value here: /kerneltide/agent:/its/own
                - {name: PYTHONPATH, value: /kerneltide/agent}
                - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
                - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
              volumeMounts:
                - {name: kerneltide-agent, mountPath: /kerneltide/agent, readOnly: true}
                - {name: kerneltide-jobs, mountPath: /kerneltide/jobs, subPathExpr: $(POD_UID)}
          initContainers:
            - name: kerneltide
              image: registry.example/kerneltide:0.1.0
              # If this fails, the job runs without the agent.
              command: [sh, -c, 'kerneltide agent "$@" || true', sh]
              args: [--install=/kerneltide/agent, --node-agent=/kerneltide/jobs, --workload=llama]
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 256Mi}
              volumeMounts:
                - {name: kerneltide-agent, mountPath: /kerneltide/agent}
          volumes:
            - {name: kerneltide-agent, emptyDir: {}}
            - name: kerneltide-jobs
              hostPath: {path: /var/lib/kerneltide/jobs, type: DirectoryOrCreate}
          # end
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
