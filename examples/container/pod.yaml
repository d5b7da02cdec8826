# One confined job. It is checked against Kubernetes' schema, and no cluster has run it: see docs/containers.md.
apiVersion: v1
kind: Pod
metadata:
  name: corral-job
spec:
  restartPolicy: Never
  # Kubernetes allows an unmasked /proc only in a pod with its own user namespace.
  hostUsers: false
  automountServiceAccountToken: false
  containers:
    - name: job
      # Built from the Containerfile beside this file.
      image: registry.example.com/corral:0.1.0
      command: [corral, run, --policy, ci, --fail-on-denial, --, git, --version]
      workingDir: /work
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        # The kernel lets the sandbox mount its own /proc only if no part of the container's is covered.
        procMount: Unmasked
        # What seccomp.py printed, at /var/lib/kubelet/seccomp/corral.json on each node.
        seccompProfile:
          type: Localhost
          localhostProfile: corral.json
        # The runtime's default AppArmor profile forbids mounts.
        appArmorProfile:
          type: Unconfined
      # Corral has no control group of its own here, so the pod sets the limits.
      resources:
        limits:
          cpu: "2"
          memory: 4Gi
      volumeMounts:
        - { name: work, mountPath: /work }
        # The audit trail is kept here, and so are overlays, which the container's own file system cannot hold.
        - { name: home, mountPath: /home/runner }
  volumes:
    - { name: work, emptyDir: {} }
    - { name: home, emptyDir: {} }
