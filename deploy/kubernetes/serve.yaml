# Never scaled to zero: it is what tells KEDA that there is work.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      containers:
        - name: fleet
          image: scrapy-fleet
          args: [serve, bbc_news, --host, 0.0.0.0]
          ports: [{name: http, containerPort: 9400}]
          env:
            - {name: FLEET_SEEDS, value: $(AMQP_URL)}
            - {name: FLEET_STORE, value: "$(STORE_URL),$(AMQP_URL)"}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: serve
spec:
  selector: {app: serve}
  ports: [{name: http, port: 9400}]
