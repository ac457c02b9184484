# kubectl apply -k deploy/kubernetes
# Needs KEDA, and the Secret "fleet" that docs/deployment.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleet

resources:
  - namespace.yaml
  - plan.yaml
  - workers.yaml
  - etl.yaml
  - serve.yaml
  - scaling.yaml
  - prometheus.yaml
  - ../prometheus

# Point these at your registry.
images:
  - {name: scrapy-fleet, newName: registry.example/scrapy-fleet, newTag: 0.2.0}
  - {name: scrapy-fleet-browser, newName: registry.example/scrapy-fleet-browser, newTag: 0.2.0}

configMapGenerator:
  - name: settings
    literals:
      - CONCURRENT_REQUESTS=32
      - FLEET_LOG_FORMAT=json
      - FLEET_METRICS_HOST=0.0.0.0
      - FLEET_METRICS_LINGER=15s
      - FLEET_METRICS_PORT=9410
      - FLEET_PUBLIC_ONLY=true

patches:
  - path: pod.yaml
    target: {kind: Deployment, name: "discovery|http|browser|etl|serve"}
