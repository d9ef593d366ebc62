"""Cases for who may do what: keys, the model API switch, and one port for both APIs."""

from support import handlers
from support.parity.cases import Scenario, infer, manage, metrics
from support.site import Site

INFERENCE, MANAGEMENT, API = "$INFERENCE_KEY", "$MANAGEMENT_KEY", "$API_KEY"


def prepare(site: Site) -> None:
    site.add_model("mirror", handlers.MIRROR)
    site.add_model("echo", handlers.ECHO)


predict = infer("POST /predictions/echo", b"answered")
list_models = manage("GET /models")

KEYS = [
    predict,
    *(predict.with_key(key) for key in (INFERENCE, MANAGEMENT, API, "wrong", f"{INFERENCE}x")),
    *(
        infer("POST /predictions/echo", b"answered", {"Authorization": value})
        for value in (f"bearer {INFERENCE}", f"Bearer   {INFERENCE}", INFERENCE, "Bearer", "")
    ),
    list_models,
    *(list_models.with_key(key) for key in (MANAGEMENT, INFERENCE, API, "wrong")),
    infer("GET /nothing"),
    infer("GET /nothing").with_key(INFERENCE),
    manage("GET /nothing"),
    infer("POST /predictions/absent"),
    infer("OPTIONS /predictions/echo"),
    infer("OPTIONS /"),
    infer("GET /"),
    manage("GET /api-description"),
    metrics("GET /metrics?name[]=nothing"),
    infer("GET /ping").with_key(INFERENCE),
    infer("GET /ping").differs("probes", 200, status="Healthy"),
    infer("GET /v2/health/ready").differs("probes", 200, ready=True),
    infer("POST /predictions/mirror", b"x")
    .with_key(INFERENCE)
    .differs(
        "key-withheld",
        200,
        headers={"body": {"content-type": ""}, "explain": "False", "url_path": ""},
    ),
    manage("GET /models/tokenizer")
    .with_key(MANAGEMENT)
    .differs(
        "token-path", 404, type="ModelNotFoundException", message="Model not found: tokenizer"
    ),
]

MODEL_API_OFF = [
    case.with_key(MANAGEMENT)
    for case in (
        manage("POST /models?url=echo.mar&model_name=new"),
        manage("POST /models"),
        manage("DELETE /models/echo"),
        manage("DELETE /models/echo/1.0"),
        manage("DELETE /models/absent"),
        manage("PUT /models/echo?min_worker=1&synchronous=true"),
        manage("PUT /models/echo/1.0/set-default"),
        manage("GET /models/echo"),
    )
]

ROTATION = [
    manage("GET /token?type=inference"),
    manage("GET /token?type=inference").with_key(MANAGEMENT),
    *(manage(f"GET /token{query}").with_key(API) for query in ("", "?type=API", "?type=Inference")),
    infer("GET /token?type=inference").with_key(API),
    manage("GET /token?type=inference").with_key(API),
    predict.with_key("$FIRST_INFERENCE_KEY"),
    predict.with_key(INFERENCE),
    list_models.with_key("$FIRST_MANAGEMENT_KEY"),
    manage("POST /token?type=management").with_key("$FIRST_API_KEY"),
    list_models.with_key("$FIRST_MANAGEMENT_KEY"),
    list_models.with_key(MANAGEMENT),
]

ONE_PORT = [
    infer("GET /ping"),
    predict,
    list_models,
    manage("GET /models/echo"),
    manage("POST /models?url=mirror.mar&initial_workers=0"),
    manage("DELETE /models/mirror"),
    infer("POST /models/echo/invoke", b"answered"),
    infer("GET /metrics?name[]=nothing"),
    infer("GET /nothing"),
    manage("GET /models/echo/1.0").differs("shared-port", 200, modelName="echo"),
]

SCENARIOS = [
    Scenario(
        "keys",
        prepare,
        [*KEYS, *MODEL_API_OFF, *ROTATION],
        {
            "load_models": "echo.mar,mirror.mar",
            "disable_token_authorization": None,
            "enable_model_api": None,
        },
    ),
    Scenario("one-port", prepare, ONE_PORT, {"load_models": "echo.mar"}, shares_one_port=True),
]
