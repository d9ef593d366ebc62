"""The tensors of the Open Inference Protocol (KServe's v2), as JSON and as bytes."""
