"""Cases for the management port: register, list, describe, scale, set-default and unregister."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

from support import handlers
from support.archives import write_archive
from support.parity.cases import FORM, JSON, Case, Scenario, Settle, infer, manage
from support.site import Site

MANIFEST = "MAR-INF/MANIFEST.json"
DESCRIBES_ITSELF = """
def handle(data, context):
    if data is not None and context.get_request_header(0, "describe") == "True":
        return [{"labels": ["a", "b"], "parameters": len(data[0])}]
    return data and ["prediction"]
"""


def unpack(archive: Path, folder: Path) -> Path:
    with zipfile.ZipFile(archive) as source:
        source.extractall(folder)
    return folder


def prepare(site: Site) -> None:
    def with_manifest(stem: str, manifest: Any) -> None:
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        site.add_model(stem, handlers.ECHO, files={MANIFEST: text})

    echo = site.add_model("echo", handlers.ECHO)
    for version in ("1.0", "2.0", "3.0"):
        site.add_model(f"multi-{version}", handlers.MIRROR, name="multi", version=version)
    site.add_model("custom", DESCRIBES_ITSELF)
    site.add_model("unloadable", "import a_module_that_is_not_installed")
    site.add_model("tuned", handlers.ECHO, config={"batchSize": 4, "maxBatchDelay": 7})
    site.add_model(
        "detailed",
        handlers.ECHO,
        config={
            "responseTimeout": 11,
            "startupTimeout": 12,
            "maxRetryTimeoutInSec": 13,
            "clientTimeoutInMills": 14,
            "jobQueueSize": 15,
            "deviceType": "CPU",
            "batchSize": "three",
        },
    )
    site.add_model(
        "bad-yaml", handlers.ECHO, config={}, files={"model-config.yaml": "batchSize: [unclosed"}
    )
    model = {"modelName": "plain", "handler": "handler.py"}
    with_manifest("no-version", {"model": model})
    with_manifest("number-version", {"model": {**model, "modelVersion": 2}, "unknown": [1]})
    with_manifest("no-name", {"model": {"handler": "handler.py"}})
    with_manifest("no-handler", {"model": {"modelName": "no-handler"}})
    with_manifest("bad-runtime", {"model": model, "runtime": "ruby"})
    with_manifest("bad-json", "{not json")
    (site.store / "not-a-zip.mar").write_text("plain text")
    (site.store / "cut-off.mar").write_bytes(echo.read_bytes()[:100])
    (site.store / "not-a-tar.tar.gz").write_text("plain text")

    unpack(echo, site.store / "folder")
    unpack(echo, site.folder / "outside" / "packed")
    shutil.make_archive(str(site.store / "packed"), "gztar", site.folder / "outside", "packed")
    for stem in ("local", "remote", "moved", "signed"):
        write_archive(site.folder / "web" / f"{stem}.mar", handlers.ECHO)


def register(query: str) -> Case:
    return manage(f"POST /models?{query}")


def register_json(body: str, query: str = "") -> Case:
    return manage(f"POST /models{query}", body.encode(), JSON)


def registered_with(name: str, query: str, url: str = "echo.mar") -> list[Case]:
    return [register(f"url={url}&model_name={name}&{query}"), manage(f"GET /models/{name}")]


def bad_request(case: Case, difference: str) -> Case:
    return case.differs(difference, 400, code=400)


ROUTES = [
    manage("GET /models"),
    *(manage(f"{method} /models") for method in ("PUT", "DELETE", "PATCH", "OPTIONS")),
    *(manage(f"GET {path}") for path in ("/", "/nothing", "/ping", "/Models", "/token")),
    manage("POST /predictions/echo"),
    *(manage(f"{method} /models/absent") for method in ("GET", "PUT", "DELETE", "POST", "PATCH")),
    *(manage(f"{method} /models/absent/1.0") for method in ("GET", "PUT", "DELETE")),
    manage("GET /models/absent/all"),
    manage("PUT /models/absent/1.0/set-default"),
    manage("PUT /models/absent?min_worker=2&max_worker=1"),
    manage("GET /v1/models/absent"),
]

PAGING = [
    *(register(f"url=echo.mar&model_name={name}") for name in ("b", "a", "Z", "c")),
    *(
        manage(f"GET /models{query}")
        for query in (
            "",
            "/",
            "?limit=1",
            "?limit=2&next_page_token=2",
            "?limit=3&next_page_token=3",
            "?limit=4",
            "?limit=5",
            "?limit=0",
            "?limit=-1",
            "?limit=101",
            "?limit=%2B2",
            "?limit=",
            "?limit=abc",
            "?limit=1.5",
            "?limit=4294967297",
            "?limit=1&limit=3",
            "?limit=1;next_page_token=1",
            "?limit=%zz",
            "?next_page_token=4",
            "?next_page_token=99",
            "?next_page_token=-1",
            "?next_page_token=abc&limit=1",
            "?unknown=1",
        )
    ),
]

PARAMETERS = [
    register("url=echo.mar"),
    register("url=echo.mar"),
    manage("GET /models/echo"),
    manage("GET /v1/models/echo"),
    manage("POST /models"),
    register("url="),
    manage("POST /models", b"url=echo.mar", FORM),
    register("url=echo.mar&model_name="),
    register("url=echo.mar&model_name=%zz"),
    register("url=echo.mar&model_name=first&model_name=second"),
    register("url=echo.mar&model_name=caf%C3%A9+%22x%22"),
    manage("GET /models/caf%C3%A9%20%22x%22"),
    register("url=echo.mar&model_name=r1&runtime=ruby"),
    register("url=echo.mar&model_name=r2&runtime=PYTHON"),
    register("url=echo.mar&model_name=r3&runtime=python"),
    register("url=echo.mar&model_name=r4&runtime=python3"),
    bad_request(register("url=echo.mar&model_name=r5&runtime=LSP"), "cpp-runtime"),
    *registered_with("p1", "batch_size=8&max_batch_delay=50&response_timeout=5&startup_timeout=6"),
    *registered_with(
        "p2", "batch_size=abc&max_batch_delay=1.5&response_timeout=&startup_timeout=x"
    ),
    *registered_with("p3", "batch_size=-1&max_batch_delay=-100&response_timeout=-1"),
    *registered_with("p4", "batch_size=0&max_batch_delay=0"),
    *registered_with("p5", "batch_size=99999999999&initial_workers=-3"),
    *registered_with("p6", "initial_workers=many&synchronous=false"),
    *registered_with("p7", "batch_size=2&response_timeout=9", "detailed.mar"),
    *registered_with("p8", "batch_size=2", "tuned.mar"),
    register("url=tuned.mar&response_timeout=9"),
    manage("GET /models/tuned").differs("yaml-timeouts", 200, responseTimeout=9, batchSize=4),
    register("url=detailed.mar"),
    manage("GET /models/detailed"),
]

JSON_PARAMETERS = [
    register_json('{"url": "echo.mar", "model_name": "j1", "batch_size": 3, "max_batch_delay": 9}'),
    manage("GET /models/j1"),
    register_json('{"url": "echo.mar", "model_name": "j2", "batch_size": "4"}', "?model_name=no"),
    manage("GET /models/j2").differs("json-registration", 200, batchSize=4, maxBatchDelay=100),
    register_json("{url: 'echo.mar', model_name: j3}"),
    register_json("{}", "?url=echo.mar"),
    bad_request(register_json(""), "json-registration"),
    bad_request(register_json("{broken"), "json-registration"),
    bad_request(register_json("[]"), "json-registration"),
    bad_request(register_json('{"url": "echo.mar", "batch_size": "abc"}'), "json-registration"),
]

SOURCES = [
    register("url=absent.mar"),
    register("url=../echo.mar"),
    register("url=a..b.mar"),
    register("url=some/folders/echo.mar&model_name=s1"),
    register("url=packed.tar.gz&model_name=s2"),
    register("url=folder&model_name=s3"),
    register("url=$SITE/outside&model_name=s4"),
    manage("DELETE /models/s3"),
    register("url=folder&model_name=s3"),
    register("url=file://$SITE/web/local.mar"),
    manage("GET /models/local"),
    register("url=file://$SITE/web/local.mar&model_name=again"),
    manage("DELETE /models/local"),
    register("url=local.mar"),
    register("url=file://$SITE/web/absent.mar"),
    register("url=$WEB/remote.mar"),
    manage("GET /models/remote"),
    register("url=remote.mar&model_name=from-the-store"),
    register("url=$WEB/redirect/moved.mar"),
    register("url=$WEB/signed.mar%3Fsignature%3D1"),
    register("url=$WEB/absent.mar"),
]

ARCHIVES = [
    register("url=no-version.mar"),
    register("url=number-version.mar"),
    register("url=no-name.mar"),
    register("url=no-name.mar&model_name=named"),
    register("url=bad-runtime.mar"),
    register("url=bad-json.mar"),
    register("url=no-handler.mar&model_name=handled&handler=handler.py"),
    bad_request(register("url=no-handler.mar"), "damaged-archive"),
    bad_request(register("url=not-a-zip.mar&model_name=d1"), "damaged-archive"),
    bad_request(register("url=cut-off.mar&model_name=d2"), "damaged-archive"),
    bad_request(register("url=not-a-tar.tar.gz&model_name=d3"), "damaged-archive"),
    bad_request(register("url=bad-yaml.mar"), "damaged-archive"),
    register("url=unloadable.mar&initial_workers=1"),
    manage("GET /models/unloadable"),
]

VERSIONS = [
    register("url=multi-2.0.mar&initial_workers=1"),
    register("url=multi-1.0.mar&initial_workers=1&synchronous=false"),
    register("url=multi-3.0.mar"),
    Settle("multi/1.0", 1),
    *(manage(f"GET /models/multi{rest}") for rest in ("", "/1.0", "/all", "/1", "/ALL")),
    manage("GET /v1/models/multi"),
    infer("POST /predictions/multi", b"x"),
    manage("PUT /models/multi/1.0/set-default"),
    manage("PUT /models/multi/1.0/set-default"),
    infer("POST /predictions/multi", b"x"),
    manage("PUT /models/multi/9/set-default"),
    manage("POST /models/multi/1.0/set-default"),
    manage("GET /models/multi/1.0/set-default").differs("set-default-method", 405, code=405),
    manage("PUT /models/multi/9?min_worker=0"),
    manage("PUT /models/multi?model_version=9&min_worker=0"),
    manage("PUT /models/multi?model_version=3.0&min_worker=0&synchronous=true"),
    manage("PUT /models/multi/2.0?min_worker=1&synchronous=true"),
    manage("DELETE /models/multi"),
    manage("DELETE /models/multi/1.0"),
    manage("DELETE /models/multi/all"),
    manage("DELETE /models/multi/9"),
    manage("DELETE /models/multi/2.0"),
    infer("POST /predictions/multi/2.0", b"x"),
    manage("DELETE /models/multi/3.0"),
    manage("DELETE /models/multi"),
    manage("DELETE /models/multi"),
    infer("POST /predictions/multi", b"x"),
]

SCALING = [
    register("url=custom.mar"),
    manage("GET /models/custom?customized=true"),
    manage("PUT /models/custom"),
    Settle("custom", 1),
    manage("GET /models/custom"),
    manage("GET /models/custom?customized=true"),
    manage("GET /models/custom?customized=yes"),
    manage("GET /models/custom/all?customized=true"),
    manage("PUT /models/custom?min_worker=2&synchronous=TRUE"),
    manage("GET /models/custom"),
    manage("PUT /models/custom?min_worker=1&max_worker=3&synchronous=true"),
    manage("GET /models/custom"),
    manage("PUT /models/custom?min_worker=abc&max_worker=&synchronous=true"),
    Settle("custom", 1),
    manage("PUT /models/custom?min_worker=1&synchronous=1&timeout=5&number_gpu=9"),
    manage("PUT /models/custom?min_worker=2&max_worker=1"),
    manage("PUT /models/custom?max_worker=0"),
    manage("PUT /models/custom?min_worker=%zz"),
    manage("PUT /models/custom?min_worker=0&synchronous=true"),
    Settle("custom", 0),
    manage("GET /models/custom"),
    infer("POST /predictions/custom", b"x"),
    infer("GET /ping"),
    register("url=unloadable.mar"),
    manage("PUT /models/unloadable?min_worker=1&synchronous=true"),
    manage("DELETE /models/unloadable"),
]

# After these the two servers hold different models, so they come last.
DIVERGING = [
    bad_request(manage("PUT /models/a?min_worker=-1"), "negative-workers"),
    manage("DELETE /models/b/1.0/set-default").differs("set-default-method", 405, code=405),
]

ALLOWED_URLS = [
    register("url=$WEB/remote.mar"),
    register("url=file://$SITE/web/local.mar"),
    register("url=echo.mar"),
    register("url=folder&model_name=inside"),
    register("url=$WEB/signed.mar"),
    register("url=$WEB/redirect/moved.mar").differs("redirects", 404),
    register("url=$SITE/outside&model_name=outside").differs(
        "folder-models", 404, type="ModelNotFoundException"
    ),
]

SCENARIOS = [
    Scenario(
        "management",
        prepare,
        [
            *ROUTES,
            *PAGING,
            *PARAMETERS,
            *JSON_PARAMETERS,
            *SOURCES,
            *ARCHIVES,
            *VERSIONS,
            *SCALING,
            *DIVERGING,
        ],
        {"default_workers_per_model": None},
    ),
    Scenario(
        "allowed-urls",
        prepare,
        ALLOWED_URLS,
        {"default_workers_per_model": None, "allowed_urls": "$WEB/redirect/.*,$WEB/SIGNED.mar"},
    ),
]
