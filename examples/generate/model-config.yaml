# Each call of the handler makes one token for each of up to 8 requests.
continuousBatching: true
batchSize: 8

handler:
  model: distilbert/distilgpt2 # A name on Hugging Face, or "." for files in the archive
  max_new_tokens: 40 # Unless the request says otherwise
