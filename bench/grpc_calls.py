"""The gRPC form of a sample: TorchServe's Predictions for a body, and ModelInfer for a tensor."""

from dataclasses import dataclass

from bench.answers import Echo, Tensor, Wrapped
from bench.inputs import Sample
from support import rpc

PREDICTIONS = "/org.pytorch.serve.grpc.inference.InferenceAPIsService/Predictions"
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"


def as_predictions(model: str, sample: Sample) -> Sample:
    def unwrap(reply: bytes) -> bytes:
        return rpc.inference.PredictionResponse.FromString(reply).prediction

    message = rpc.request(model, sample.body).SerializeToString()
    return Sample(message, Wrapped(Echo(sample.body), unwrap))


def as_model_infer(sample: Sample) -> Sample:
    """`sample` is from `tensor_sample`, so its body ends with as many bytes as its answer has."""
    tensor = sample.answer
    request = rpc.oip.ModelInferRequest(
        model_name="model",
        inputs=[{"name": "x", "datatype": "FP32", "shape": tensor.shape}],
        raw_input_contents=[sample.body[-len(tensor.data) :]],
    )
    return Sample(request.SerializeToString(), _InferResponse(tensor))


@dataclass(frozen=True)
class _InferResponse:
    tensor: Tensor

    def check(self, reply: bytes) -> float:
        response = rpc.oip.ModelInferResponse.FromString(reply)
        found = [(each.name, each.datatype, list(each.shape)) for each in response.outputs]
        is_described = found == [("y", "FP32", self.tensor.shape)]
        if not is_described or list(response.raw_output_contents) != [self.tensor.data]:
            raise RuntimeError(f"wrong reply {reply[:200]!r}; expected the doubled tensor y")
        return 0
