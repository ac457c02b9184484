# The fields that we use of KEDA's, with their types, written down from its documentation:
#   https://keda.sh/docs/latest/reference/scaledobject-spec
#   https://keda.sh/docs/scalers/prometheus
#   https://keda.sh/docs/latest/scalers/rabbitmq-queue/
# A field that is not here is refused. Check it there before you add it.
kinds:
  ScaledObject:
    required: [scaleTargetRef, triggers]
    properties:
      scaleTargetRef: &reference {type: object, required: [name], properties: {name: {type: string}}}
      minReplicaCount: {type: integer}
      maxReplicaCount: {type: integer}
      pollingInterval: {type: integer}
      cooldownPeriod: {type: integer}
      triggers:
        type: array
        items:
          type: object
          required: [type, metadata]
          properties:
            type: {type: string}
            metadata: {type: object, additionalProperties: {type: string}}
            authenticationRef: *reference
  TriggerAuthentication:
    properties:
      secretTargetRef:
        type: array
        items:
          type: object
          required: [parameter, name, key]
          properties: {parameter: {type: string}, name: {type: string}, key: {type: string}}
scalers:
  prometheus:
    required: [serverAddress, query, threshold]
    optional: [activationThreshold, ignoreNullValues]
  rabbitmq:
    required: [host, queueName, mode, value]
    optional: [protocol, activationValue]
