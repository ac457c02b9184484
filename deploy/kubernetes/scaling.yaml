# KEDA runs ceil(value / threshold) pods, for the trigger that asks for the most.
# With ignoreNullValues off, a silent `fleet serve` is an error and not a reason to stop workers.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: discovery
spec:
  scaleTargetRef: {name: discovery}
  minReplicaCount: 0
  maxReplicaCount: 2
  pollingInterval: 15
  cooldownPeriod: 120
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.fleet.svc:9090
        query: max(fleet_pending_dates{crawl="discovery"})
        threshold: "100"
        ignoreNullValues: "false"
    # A run with no day to crawl must still be closed.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.fleet.svc:9090
        query: max(fleet_demand_jobs{crawl="discovery",pool="default"})
        threshold: "32"
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: http
spec:
  scaleTargetRef: {name: http}
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 15
  cooldownPeriod: 120
  triggers:
    # Links on RabbitMQ count as one job until the frontier knows their hosts.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.fleet.svc:9090
        query: max(fleet_demand_jobs{crawl="bbc_news",pool="default"})
        # The pod's CONCURRENT_REQUESTS.
        threshold: "32"
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: browser
spec:
  scaleTargetRef: {name: browser}
  minReplicaCount: 0
  maxReplicaCount: 5
  pollingInterval: 15
  cooldownPeriod: 120
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.fleet.svc:9090
        query: max(fleet_demand_jobs{crawl="bbc_news",pool="browser"})
        threshold: "4"
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: etl
spec:
  scaleTargetRef: {name: etl}
  minReplicaCount: 0
  maxReplicaCount: 4
  pollingInterval: 15
  # Over AMQP KEDA sees only undelivered messages. A pod that is stopped returns the others.
  cooldownPeriod: 300
  triggers:
    - type: rabbitmq
      metadata:
        protocol: amqp
        queueName: bbc_news.records
        mode: QueueLength
        value: "20000"
      authenticationRef: {name: rabbitmq}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: rabbitmq
spec:
  secretTargetRef:
    - {parameter: host, name: fleet, key: AMQP_URL}
