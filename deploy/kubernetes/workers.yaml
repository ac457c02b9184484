# None sets replicas, which belong to KEDA. pod.yaml adds the settings and the probes.

# Reads the listings, and publishes each new link to the queue bbc_news.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: discovery
spec:
  selector:
    matchLabels: {app: discovery}
  template:
    metadata:
      labels: {app: discovery}
    spec:
      containers:
        - name: fleet
          image: scrapy-fleet
          args: [crawl, bbc_news]
          ports: [{name: http, containerPort: 9410}]
          env:
            - {name: FLEET_CRAWL, value: discovery}
            - {name: FLEET_ROLE, value: work}
            - {name: FLEET_FETCH_MODE, value: http}
            - {name: FLEET_STORE, value: $(STORE_URL)}
            - {name: FLEET_PUBLISH, value: "$(AMQP_URL)?queue=bbc_news"}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
---
# Fetches the links. Records go to the store, and to the queue bbc_news.records.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: http
spec:
  selector:
    matchLabels: {app: http}
  template:
    metadata:
      labels: {app: http}
    spec:
      containers:
        - name: fleet
          image: scrapy-fleet
          args: [crawl, bbc_news]
          ports: [{name: http, containerPort: 9410}]
          env:
            - {name: FLEET_ROLE, value: work}
            - {name: FLEET_POOLS, value: default}
            - {name: FLEET_SEEDS, value: $(AMQP_URL)}
            - {name: FLEET_STORE, value: "$(STORE_URL),$(AMQP_URL)"}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
---
# Takes the jobs that need a browser, under the same host limits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: browser
spec:
  selector:
    matchLabels: {app: browser}
  template:
    metadata:
      labels: {app: browser}
    spec:
      containers:
        - name: fleet
          image: scrapy-fleet-browser
          args: [crawl, bbc_news]
          ports: [{name: http, containerPort: 9410}]
          env:
            - {name: FLEET_ROLE, value: work}
            - {name: FLEET_POOLS, value: browser}
            - {name: CONCURRENT_REQUESTS, value: "4"}
            - {name: FLEET_STORE, value: "$(STORE_URL),$(AMQP_URL)"}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
