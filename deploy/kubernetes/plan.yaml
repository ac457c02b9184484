# Opens a run of the crawl "discovery", queues the listings of the days that are lacking, and exits.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: plan
spec:
  schedule: 15 */6 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 4
      activeDeadlineSeconds: 1800
      template:
        metadata:
          labels: {app: plan}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: fleet
              image: scrapy-fleet
              args: [crawl, bbc_news]
              envFrom:
                - configMapRef: {name: settings}
                - secretRef: {name: fleet}
              env:
                - {name: FLEET_CRAWL, value: discovery}
                - {name: FLEET_ROLE, value: plan}
                - {name: FLEET_STORE, value: $(STORE_URL)}
                - {name: FLEET_METRICS_PORT, value: "0"}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {cpu: "1", memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: data, emptyDir: {}}
            - {name: tmp, emptyDir: {}}
