# Requests that are waiting together go through the model together, up to this many.
batchSize: 8

# For the handler, which reads it as context.model_yaml_config["handler"].
handler:
  max_tokens: 256
