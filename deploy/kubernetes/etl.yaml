# Moves records from the queue bbc_news.records to the warehouse.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: etl
spec:
  selector:
    matchLabels: {app: etl}
  template:
    metadata:
      labels: {app: etl}
    spec:
      containers:
        - name: fleet
          image: scrapy-fleet
          args: [etl, bbc_news]
          ports: [{name: http, containerPort: 9410}]
          env:
            - {name: FLEET_ETL_FROM, value: $(AMQP_URL)}
            - {name: FLEET_STORE, value: $(WAREHOUSE_URL)}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: "1", memory: 512Mi}
